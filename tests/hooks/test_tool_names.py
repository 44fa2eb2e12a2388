import os

import pytest
from scripted_hosts import patch_of

from wal_gateway import BadArguments
from wal_gateway.hooks.tool_names import call_of

CWD = os.path.abspath("/project")
ADD = patch_of("*** Add File: a", "+$x")


def translated(host, tool, args, **fields):
    event = {"tool_name": tool, "tool_input": args, "tool_use_id": "1", "cwd": CWD, **fields}
    call = call_of(host, event)
    return call.name, call.args


def inside(*names):
    return os.path.join(CWD, *names)


@pytest.mark.parametrize(
    ("tool", "args", "name", "expected"),
    [
        ("Bash", {"command": "ls", "timeout": 5}, "shell.run", {"command": "ls", "cwd": CWD}),
        ("Monitor", {"command": "ls"}, "shell.run", {"command": "ls", "cwd": CWD}),
        (
            "PowerShell",
            {"command": "ls"},
            "shell.run",
            {"command": "ls", "cwd": CWD, "shell": "powershell"},
        ),
        ("Read", {"file_path": "a", "path": "decoy"}, "files.read", {"path": inside("a")}),
        ("Read", {"file_path": "~/a"}, "files.read", {"path": "~/a"}),
        ("view_image", {"path": "a"}, "files.read", {"path": inside("a")}),
        ("Grep", {"pattern": "x"}, "files.search", {"pattern": "x", "path": CWD}),
        (
            "Glob",
            {"pattern": "*", "path": "a"},
            "files.list",
            {"pattern": "*", "path": inside("a")},
        ),
        ("NotebookEdit", {"notebook_path": "a"}, "files.write", {"path": inside("a")}),
        ("WebFetch", {"url": "u"}, "web.fetch", {"url": "u"}),
        ("WebSearch", {"query": "q"}, "web.search", {"query": "q"}),
        ("multi_agent_v1wait_agent", {}, "agent.wait_agent", {}),
        ("TodoWrite", {}, "agent.TodoWrite", {}),
        ("Agent", {"isolation": "remote"}, "host.Agent", {"isolation": "remote"}),
        ("Unheard", "text", "host.Unheard", {"input": "text"}),
        ("mcp__shop__pay__now", {"a": 1}, "mcp.shop.pay__now", {"a": 1}),
    ],
)
def test_tools_get_the_starters_names(tool, args, name, expected):
    assert translated("claude-code", tool, args) == (name, expected)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_patch_has_every_path(line_end):
    patch = patch_of(
        *("*** Add File: a b", "+*** Add File: text"),
        *("  *** Update File: c ", "*** Move to: d", "@@", "-x", "+y"),
        "*** Delete File: e",
    ).replace("\n", line_end)
    name, args = translated("codex", "apply_patch", {"command": patch})
    assert (name, args["path"]) == ("files.write", [*map(inside, ["a b", "c", "d", "e"])])


@pytest.mark.parametrize(
    ("line", "path"),
    [
        (f"apply_patch <<'EOF'\n{ADD}\nEOF\n", inside("a")),
        (f"cd 'my sub' && applypatch <<\"P\"\n{ADD}\nP", inside("my sub", "a")),
    ],
)
def test_a_patch_through_the_shell_is_a_write(line, path):
    assert translated("codex", "Bash", {"command": line}) == (
        "files.write",
        {"path": path, "patch": ADD},
    )


@pytest.mark.parametrize(
    "line",
    [
        f"apply_patch <<'EOF'\n{ADD}\nEOF\nrm -rf src\nEOF",
        f"apply_patch <<'EOF' && rm a\n{ADD}\nEOF",
        f"apply_patch <<EOF\n{ADD}\nEOF",
        f"cd $OLDPWD && apply_patch <<'EOF'\n{ADD}\nEOF",
        f"apply_patch '{ADD}'",
        f"apply_patch <<'EOF'\n{patch_of()}\nEOF",
    ],
)
def test_a_patch_whose_files_are_in_doubt_is_refused(line):
    with pytest.raises(BadArguments, match="patch"):
        translated("codex", "Bash", {"command": line})
