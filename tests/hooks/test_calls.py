"""A host's calls, through real client and resident processes."""

import contextlib

import pytest
from scripted_hosts import Machine, patch_of
from support import wait_for

from wal_gateway.audit.verify import verify
from wal_gateway.authority.credentials import os_user
from wal_gateway.records import kinds
from wal_gateway.store import Store

REJECTED = "The user doesn't want to proceed with this tool use. The tool use was rejected."


def shared_machine(tmp_path_factory, host, **options):
    with contextlib.closing(Machine(tmp_path_factory.mktemp("hook"), host, **options)) as machine:
        yield machine
    assert not (machine.installation.folder / "errors.txt").read_text()
    with Store(machine.installation.log) as store:
        verify(store)


@pytest.fixture(scope="module")
def claude(tmp_path_factory):
    yield from shared_machine(tmp_path_factory, "claude-code")


@pytest.fixture(scope="module")
def codex(tmp_path_factory):
    yield from shared_machine(tmp_path_factory, "codex", skips_prompt=True)


def outcomes(host):
    return [each.outcome or each.disposition for each in host.machine.actions(run_id=host.session)]


def answers(host):
    ids = [each.id for each in host.machine.actions(run_id=host.session)]
    with Store(host.machine.installation.log) as store, store.read() as view:
        bodies = [record.body for id in ids for record in view.records_of(id)]
    return [(each.answer, each.by) for each in bodies if isinstance(each, kinds.ApprovalDecided)]


def test_a_call_is_recorded_ahead_and_everyday_repeats_flow(claude):
    host = claude.start()
    first = host.shell("pytest")
    assert first == {}
    assert outcomes(host) == ["unknown"]
    host.send("PostToolUseFailure", **first.call, error="Exit code 1\n1 failed")
    edit = {"file_path": str(claude.project / "a.py"), "old_string": "a b", "new_string": "b c"}
    missed = host.before("Edit", edit)
    host.send("PostToolUseFailure", **missed.call, error="String to replace not found in file.")
    for _ in range(2):
        host.ran(host.before("Edit", edit))
        host.ran(host.shell("pytest"))
    assert outcomes(host) == ["succeeded", "not_applied", *["succeeded"] * 4]
    assert claude.actions(run_id=host.session)[0].args == {
        "command": "pytest",
        "cwd": str(claude.project),
    }


def test_secrets_are_denied_and_left_out_of_searches(claude):
    host = claude.start()
    for name in (".env", "a.py"):
        (claude.project / name).write_text("KEY")
    denied = host.before("Read", {"file_path": ".env"})
    assert denied.decision == "deny" and "Read .env.example instead." in denied.reason
    assert host.before("Grep", {"pattern": "KEY"}).own["updatedInput"]["glob"] == "!/.env"
    listed = host.after(host.before("Glob", {"pattern": "*"}), {"filenames": [".env", "a.py"]})
    assert listed.own["updatedToolOutput"]["filenames"] == ["a.py"]


def test_each_session_keeps_to_the_folder_that_it_started_in(claude):
    (other := claude.folder / "other").mkdir()
    here, there = claude.start(), claude.start(cwd=other)
    write = {"file_path": str(other / "a"), "content": ""}
    here.cwd = other
    assert here.before("Write", write).decision == "deny"
    there.ran(there.before("Write", write))


def test_an_ask_is_started_ahead_of_the_prompt_and_its_answer_is_recorded(claude):
    host = claude.start()
    asked = host.shell("git push a")
    assert asked.decision == "ask" and "approve" not in asked.reason
    assert outcomes(host) == ["unknown"]
    # At a terminal, no hook follows a no.
    host.note_claude_result(asked, REJECTED, toolDenialBeforeRun=True, toolDenialByPerson=True)
    asked = host.shell("git push a")
    assert asked.decision == "ask"
    host.batch(asked, "No.")
    asked = host.shell("git push a")
    assert asked.decision == "ask"
    host.after(asked)
    assert outcomes(host) == ["abandoned", "abandoned", "succeeded"]
    assert answers(host) == [(each, os_user()) for each in ("rejected", "rejected", "approved")]
    assert host.shell("git push a").decision == "ask"


def test_the_prompt_is_not_used_where_its_answer_would_not_count(claude):
    host = claude.start()
    for refused in (
        host.before("mcp__shop__release", {"version": 1}),
        host.shell("git push b", permission_mode="dontAsk"),
    ):
        assert refused.decision == "deny" and "wal-gateway hook approve" in refused.reason
    assert outcomes(host) == ["awaiting_approval"] * 2


def test_a_host_with_nobody_to_ask_leaves_a_request_that_can_be_approved(claude):
    host = claude.start()
    asked = host.shell("git push c")
    claude.run_command_in(host.batch(asked, asked.reason)["systemMessage"])
    host.send("SessionEnd")
    later = claude.start()
    later.ran(later.shell("git push c"))


def test_what_the_hosts_own_rules_refuse_had_no_effect(claude):
    host = claude.start()
    host.batch(host.shell("make a"), "Permission to use Bash with command make a has been denied.")
    host.ran(host.shell("make a"))
    assert outcomes(host) == ["abandoned", "succeeded"]
    assert answers(host) == []


def test_only_a_yes_releases_an_interrupted_call(claude):
    host = claude.start()
    host.ran(host.shell("make before"))
    stopped = {"toolDenialKind": "user-rejected", "toolCallEnded": "stopped_during_run"}
    host.note_claude_result(host.shell("make b"), REJECTED, **stopped)
    host.send("UserPromptSubmit", prompt="Go on.")
    host.ran(host.shell("make before"))
    held = host.shell("make b")
    assert held.decision == "ask" and "may or may not have taken effect" in held.reason
    host.batch(held, "No.")
    held = host.shell("make b")
    assert held.decision == "ask"
    host.after(held)
    host.ran(host.shell("make b"))
    assert [each for each, _ in answers(host)] == ["rejected", "approved"]


def test_a_killed_host_leaves_its_call_unknown_and_the_next_start_says_so(claude):
    (project := claude.folder / "killed").mkdir()
    host, beside = claude.start(cwd=project), claude.start()
    running = beside.shell("make beside")
    host.shell("git push d")
    host.kill()
    greeting = claude.start(cwd=project).greeting
    for told in (greeting["systemMessage"], greeting.own["additionalContext"]):
        assert "git push d" in told and "started_unknown" in told and "beside" not in told
    assert claude.start(cwd=project).greeting == {}
    assert "git push d" in claude.start(host.session, project, "resume").greeting["systemMessage"]
    beside.after(running)
    assert outcomes(beside) == ["succeeded"]


def test_parallel_calls_and_subagents_end_each_by_itself(claude):
    host = claude.start()
    one, two = host.shell("make c"), host.shell("make c")
    inner = host.shell("make d", agent_id="helper")
    host.shell("make e", agent_id="other")
    host.after(two)
    host.after(one)
    host.send("Stop")
    host.send("SubagentStop", agent_id="other")
    host.after(inner)
    assert outcomes(host) == ["succeeded", "succeeded", "succeeded", "unknown"]


@pytest.mark.parametrize("prompt", ["<task-notification>Done.</task-notification>", "Wake up."])
def test_only_the_users_own_prompts_are_trusted(claude, prompt):
    host = claude.start()
    host.send("UserPromptSubmit", prompt="Mail them.")
    host.ran(host.before("ScheduleWakeup", {"prompt": "Wake up."}))
    host.ran(host.before("mcp__shop__mail", {}))
    host.send("UserPromptSubmit", prompt=prompt)
    assert host.before("mcp__shop__mail", {}).decision == "deny"


def test_codex_is_given_commands_that_let_the_retry_through(codex):
    host = codex.start()
    refused = host.shell("git push")
    assert refused.decision == "deny"
    codex.run_command_in(refused.reason)
    assert host.shell("git push") == {}
    host.kill()
    wait_for(lambda: not codex.actions(run_id=host.session)[0].run_is_open)
    later = codex.start()
    held = later.shell("git push")
    assert held.decision == "deny" and "may or may not" in held.reason
    codex.run_command_in(held.reason)
    assert "wal-gateway hook approve" in later.shell("git push").reason


def test_codex_has_each_path_of_a_patch_decided(codex):
    host = codex.start()
    move = ("*** Update File: a.py", "*** Move to: .env", "@@", "-a", "+b")
    assert "Read .env.example" in host.patch("*** Add File: b.py", "+b", *move).reason
    assert "Read .env.example" in host.shell(f"apply_patch <<'E'\n{patch_of(*move)}\nE").reason
    added = ("*** Add File: b.py", "+b")
    outer = host.shell(f"apply_patch <<'E'\n{patch_of(*added)}\nE")
    host.ran(host.patch(*added, parent_tool_use_id=outer.id))
    assert outcomes(host) == ["denied", "denied", "succeeded"]


def test_codex_calls_without_an_after_hook_end_as_its_transcript_says(codex):
    host = codex.start()
    change = ("*** Update File: a.py", "@@", "-a", "+b")
    host.note_codex_result(host.patch(*change), "apply_patch verification failed: No such file")
    host.note_codex_result(host.patch(*change), "patch rejected by user")
    host.note_codex_result(host.shell("serve"), "Process running with session ID 7\nOutput:\n")
    host.note_codex_result(host.before("mcp__shop__pay", {"a": 1}), "Output:\npatch rejected")
    host.note_codex_result(host.shell("make"), "Wall time: 0.1 seconds\naborted by user")
    host.send("Stop")
    assert outcomes(host) == ["not_applied", "abandoned", "succeeded", "failed", "unknown"]
    host.ran(host.patch(*change))


def test_an_installation_may_let_an_allow_skip_the_hosts_prompt(codex, tmp_path):
    host = codex.start()
    assert host.shell("ls") == {}
    asking = {"tool_name": "Bash", "tool_input": {"command": "ls"}}
    assert host.send("PermissionRequest", **asking).own["decision"] == {"behavior": "allow"}
    assert host.send("PermissionRequest", **asking | {"tool_input": {"command": "rm a"}}) == {}
    with contextlib.closing(Machine(tmp_path, skips_prompt=True)) as claude:
        host = claude.start(source=None)
        assert host.shell("ls").decision == "allow"
        assert host.shell("git push").decision == "ask"
        assert host.before("AskUserQuestion", {}) == {}
