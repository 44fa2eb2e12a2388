"""`hook install` and `uninstall`: what they write, what they leave alone, and what they refuse."""

import codecs
import json
import os
import shlex
import stat
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ALLOW_ALL, ROOT, cli, write_policy

from wal_gateway import ApprovalRequired, Gateway, platforms
from wal_gateway.hooks.installation import EVENTS, Installation
from wal_gateway.hooks.settings import Settings, group_for, powershell_line

pytestmark = pytest.mark.slow
THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint é"}]}
BUSY = {"env": {"KEY": "made-up"}, "hooks": {"PreToolUse": [THEIRS], "Stop": []}, "z": 1.50}


class Machine:
    def __init__(self, folder):
        self.home, self.project = folder / "home", folder / "my 'shop' $x"
        self.claude = self.project / ".claude" / "settings.local.json"
        self.codex = self.project / ".codex" / "hooks.json"
        self.guard = self.home / "state" / "wal-gateway" / "hooks"
        self.env = {"HOME": self.home, "XDG_STATE_HOME": self.home / "state"}
        self.env |= {"CLAUDE_CONFIG_DIR": "", "CODEX_HOME": "", "XDG_CONFIG_HOME": ""}
        self.home.mkdir()
        (self.project / "src").mkdir(parents=True)
        self.git("init", "-q")

    def git(self, *words):
        env = {"PATH": os.environ["PATH"], "HOME": self.home}
        return subprocess.check_output(["git", *words], cwd=self.project, env=env, text=True)

    def hook(self, *words, cwd=None, env=(), **options):
        return cli("hook", *words, cwd=cwd or self.project, env=self.env | dict(env), **options)

    def install(self, *words, **options):
        return json.loads(self.hook("install", *words, "--json", **options).stdout)

    def put(self, path, content):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def files(self):
        return {path: path.read_bytes() for path in self.home.parent.rglob("*") if path.is_file()}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_a_project_install_keeps_all_but_an_ignored_file_outside_the_project(machine):
    rules = write_policy(machine.project / "policy.yaml", ALLOW_ALL)
    env = {"WAL_GATEWAY_POLICIES": rules, "WAL_GATEWAY_LOG": machine.project / "wal"}
    claude = machine.install("claude-code", cwd=machine.project / "src", env=env)
    codex = machine.install("codex")

    assert machine.git("status", "--porcelain") == "?? policy.yaml\n"
    assert (claude["policy"], claude["log"]) == (codex["policy"], codex["log"])
    assert claude["log"].startswith(str(machine.guard))
    assert claude["policy"] == str(machine.guard / "policy.yaml")
    starter = (ROOT / "starters" / "coding-agent.yaml").read_bytes()
    assert (machine.guard / "policy.yaml").read_bytes() == starter
    assert platforms.is_private(machine.guard)
    for host, path in (("claude-code", machine.claude), ("codex", machine.codex)):
        events = json.loads(path.read_text())["hooks"]
        assert list(events) == list(EVENTS[host])
        [[handler]] = [group["hooks"] for group in events["PreToolUse"]]
        words = [handler["command"], *handler["args"]] if "args" in handler else None
        [folder] = machine.guard.glob(f"*/{host}")
        installed = Installation.load(folder)
        assert (words or shlex.split(handler["command"])) == installed.command
        assert handler["onFailure"] == "block"
        assert handler["timeout"] > installed.deadline
        assert (installed.project, installed.skips_prompt) == (machine.project, False)


def test_a_user_install_goes_where_the_host_is_told_to_look(machine):
    assert machine.install("claude-code", "--user", "--skip-prompts")["skips_prompts"]
    machine.install("codex", "--user", env={"CODEX_HOME": machine.home / "other"})
    assert Settings.read(machine.home / ".claude" / "settings.json").is_guarded
    assert Settings.read(machine.home / "other" / "hooks.json").is_guarded
    assert sorted(path.name for path in machine.project.iterdir()) == [".git", "src"]
    assert "give --user" in machine.hook("uninstall").stdout
    machine.hook("uninstall", "claude-code", "--user")
    assert not (machine.home / ".claude" / "settings.json").exists()


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(BUSY, indent="\t").replace("\n", "\r\n").replace("1.5", "1.50e0"),
        "\ufeff" + json.dumps(BUSY, indent=4, ensure_ascii=False) + "\n\n",
        '{"hooks": {"Stop": [1]}, "hooks": {\n}}',
        "{ }",
        "\n",
        None,
    ],
    ids=["tabs and CRLF", "BOM", "a key twice", "empty", "blank", "none"],
)
def test_twice_is_once_and_uninstall_restores_every_byte(machine, content):
    if content is not None:
        machine.put(machine.claude, content)
    before = machine.files()
    machine.install("claude-code")
    once = machine.claude.read_bytes()
    assert machine.install("claude-code")["steps"] == []
    assert machine.claude.read_bytes() == once
    assert once.startswith(codecs.BOM_UTF8) == (content or "").startswith("\ufeff")
    if "\r\n" in (content or ""):
        assert once.count(b"\n") == once.count(b"\r\n")
        assert b"\n " not in once

    machine.hook("uninstall", cwd=machine.project / "src")
    after = machine.files()
    assert {path: after[path] for path in after if machine.guard not in path.parents} == before
    assert machine.claude.parent.exists() == (content is not None)
    assert [path.name for path in machine.guard.glob("*/claude-code/*.json")] == []
    assert "There is no such guard" in machine.hook("uninstall").stdout


VALUES = st.recursive(
    st.none() | st.integers() | st.text('"\\{}[],: é\n', max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("hooks"), inner),
    max_leaves=4,
)


@settings(max_examples=40)
@given(
    others=st.dictionaries(st.text('a"}', max_size=2), VALUES, max_size=2),
    events=st.none()
    | st.dictionaries(st.sampled_from(["Stop", "PreToolUse", "Other"]), st.lists(VALUES)),
    indent=st.sampled_from([None, 0, 2, "\t"]),
    separators=st.sampled_from([(",", ":"), (" , ", " : ")]),
)
def test_any_settings_keep_their_values_and_come_back_whole(others, events, indent, separators):
    value = others if events is None else {"hooks": events, **others}
    before = Settings(ROOT, json.dumps(value, indent=indent, separators=separators))
    installation = Installation("codex", ROOT, ROOT, ROOT)
    after = before.with_guard(installation)

    expected = dict(events or {})
    for event in installation.events:
        expected[event] = [*expected.get(event, []), group_for(installation, event)]
    assert json.loads(after.text) == {**others, "hooks": expected}
    assert after.with_guard(installation) == after
    assert after.without_guard(before.empty_parts()) == before


def test_what_the_user_adds_later_survives_a_new_install_and_an_uninstall(machine):
    machine.install("codex")
    value = json.loads(machine.codex.read_text().replace(" -I ", " -I -moved "))
    value["hooks"]["PreToolUse"].append(THEIRS)
    value["hooks"]["Stop"][0]["hooks"] += THEIRS["hooks"]
    machine.put(machine.codex, json.dumps(value, indent=2))

    machine.install("codex")
    events = json.loads(machine.codex.read_text())["hooks"]
    assert "-moved" not in machine.codex.read_text()
    assert events["PreToolUse"][1:] == [THEIRS]
    machine.hook("uninstall", "codex")
    assert json.loads(machine.codex.read_text()) == {
        "hooks": {"PreToolUse": [THEIRS], "Stop": [{"hooks": THEIRS["hooks"]}]}
    }


def test_a_link_stays_a_link_and_its_file_keeps_its_mode(machine):
    real, link = machine.home / "dotfiles" / "claude.json", machine.home / ".claude/settings.json"
    machine.put(real, "{}")
    real.chmod(0o640)
    os.utime(real, (0, 0))
    link.parent.mkdir()
    link.symlink_to(real)
    machine.install("claude-code", "--user")
    assert link.is_symlink()
    assert Settings.read(real).is_guarded
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert real.stat().st_mtime > 0
    assert list(real.parent.iterdir()) == [real]


def test_a_write_that_fails_leaves_the_old_settings(machine, monkeypatch):
    machine.install("codex")
    machine.put(machine.claude, json.dumps(BUSY))
    replace = platforms.replace

    def fail(source, target):
        if target == machine.claude:
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(platforms, "replace", fail)
    assert "No space" in machine.hook("install", "claude-code", expect=2).stderr
    assert list(machine.claude.parent.iterdir()) == [machine.claude]
    assert machine.claude.read_text() == json.dumps(BUSY)


def test_codex_gets_no_byte_order_mark_because_it_would_ignore_the_file(machine):
    machine.put(machine.codex, "\ufeff{}")
    assert "drop its byte order mark" in machine.hook("install", "codex").stdout
    assert machine.codex.read_bytes().startswith(b"{")


def test_a_dry_run_shows_the_change_and_writes_nothing(machine):
    machine.put(machine.claude, json.dumps(BUSY, indent=2))
    before = machine.files()
    said = machine.hook("install", "claude-code", "--dry-run").stdout
    assert "Would write the starter" in said
    assert '"onFailure": "block"' in said
    assert "made-up" not in said
    assert machine.files() == before
    assert not machine.guard.exists()

    machine.install("claude-code")
    before = machine.files()
    assert "Would take the hooks out" in machine.hook("uninstall", "--dry-run").stdout
    assert machine.files() == before


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{\n  "a": 1,\n}', "is not valid JSON"),
        ("// mine\n{}", "line 1 column 1"),
        ('{"a": NaN}', "NaN is not a number"),
        ("[" * 100_000, "is not valid JSON"),
        ("{}".encode("utf-16"), "Save it as UTF-8"),
        ("[]", "must hold an object"),
        ('{"hooks": {"Stop": {}}}', "a list for each event"),
    ],
    ids=range(7),
)
def test_broken_settings_are_named_and_nothing_is_written(machine, content, cause):
    machine.put(machine.claude, content)
    before = machine.files()
    for command in ("install", "uninstall"):
        said = machine.hook(command, "claude-code", expect=2).stderr
        assert str(machine.claude) in said
        assert cause in said
    assert machine.files() == before


def test_a_file_that_is_tracked_or_read_only_is_refused(machine):
    machine.put(machine.codex, "{}")
    machine.git("add", ".codex")
    machine.put(machine.claude, "{}")
    machine.claude.chmod(0o444)
    before = machine.files()
    assert "Git tracks" in machine.hook("install", "codex", expect=2).stderr
    assert "is read-only" in machine.hook("install", "claude-code", expect=2).stderr
    assert "give --user" in machine.hook("install", "codex", cwd=machine.home, expect=2).stderr
    assert machine.files() == before


def test_chosen_rules_must_load_and_lie_outside_the_project_and_are_kept(machine):
    inside = write_policy(machine.project / "rules.yaml", ALLOW_ALL)
    (machine.home / "link.yaml").symlink_to(inside)
    for path in (inside, machine.home / "link.yaml"):
        refused = machine.hook("install", "codex", "--policies", path, expect=2)
        assert "is inside the project" in refused.stderr
    mine = write_policy(machine.home / "mine.yaml", "rules: [{id: all, alow: '*'}]")
    assert "alow" in machine.hook("install", "codex", "--policies", mine, expect=2).stderr
    assert not machine.codex.exists()

    write_policy(mine, ALLOW_ALL)
    machine.install("codex", "--policies", mine)
    assert machine.install("codex")["policy"] == str(mine)
    assert machine.install("claude-code")["policy"] == str(mine)
    assert ALLOW_ALL in mine.read_text()


def test_words_stay_words_in_powershell():
    words = [r"C:\Program Files\python.exe", "O'Neil\u2019s $x; `y`"]
    assert powershell_line(words) == (
        "& 'C:\\Program Files\\python.exe' 'O''Neil\u2019\u2019s $x; `y`'"
    )


def test_the_short_commands_use_the_log_and_rules_of_the_guard_in_force(machine):
    assert "No guard has a log" in machine.hook("log", expect=2).stderr
    mine = write_policy(machine.home / "mine.yaml", "rules: [{id: all, ask: '*'}]")
    machine.install("codex", "--user")
    log = machine.install("codex", "--policies", mine)["log"]
    with Gateway(log, policies=mine) as gateway, pytest.raises(ApprovalRequired) as asked:
        gateway.tool("shell.run")(lambda command: None)("make")
    action = asked.value.action_id

    elsewhere = {"WAL_GATEWAY_KEYS": "missing", "WAL_GATEWAY_LOG": "missing"}
    listed = machine.hook("approvals", cwd=machine.project / "src", env=elsewhere)
    assert '"make"' in listed.stdout
    assert "`wal-gateway hook approve ID`" in listed.stdout
    assert str(machine.project) in listed.stderr
    assert "No call is waiting" in machine.hook("approvals", "--user").stdout
    assert "No call is waiting" in machine.hook("approvals", cwd=machine.home).stdout
    assert "is approved" in machine.hook("approve", action).stdout
    assert machine.hook("log").stdout.splitlines()[1].endswith("  make")
    assert "CALL" not in machine.hook("log", "--no-calls").stdout

    edited = machine.hook("edit", env={"VISUAL": "sed -i s/ask/aks/"}, expect=1)
    assert "aks" in edited.stdout
    machine.hook("policy", "check", expect=1)
    machine.hook("policy", "check", "--user")


def test_the_command_in_a_refusal_reaches_its_own_project_from_another(machine):
    mine = write_policy(machine.home / "mine.yaml", "rules: [{id: all, ask: '*'}]")
    other = machine.home / "-другой"
    other.mkdir()
    logs = [
        Path(machine.install("codex", "--policies", mine, cwd=each)["log"])
        for each in (other, machine.project)
    ]
    for log in logs:
        with Gateway(log, policies=mine) as gateway, pytest.raises(ApprovalRequired) as asked:
            gateway.tool("shell.run")(lambda command: None)("make")

    typed = Installation.load(logs[0].parent / "codex").operator_command(
        f"approve {asked.value.action_id}"
    )
    machine.hook(*shlex.split(typed)[2:], cwd=machine.project)

    assert '"make"' in machine.hook("approvals").stdout
    assert "No call is waiting" in machine.hook("approvals", cwd=other).stdout
    assert "No guard is installed" in machine.hook("log", "--project", "..", expect=2).stderr
