"""The hook denies whenever it cannot decide, and the resident process looks after itself."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import attrs
import pytest
from scripted_hosts import POLICY, Answer, Machine, has_ended
from support import wait_for

import wal_gateway
from wal_gateway.hooks.probe import probe
from wal_gateway.hooks.state import States


@pytest.fixture
def machine(tmp_path):
    with contextlib.closing(Machine(tmp_path)) as machine:
        yield machine


def run_hook(command, given, **options):
    ended = subprocess.run(command, input=given, capture_output=True, check=True, **options)
    return Answer(json.loads(ended.stdout))


def event(machine, **fields):
    call = {"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_use_id": "1"}
    place = {"session_id": "s", "cwd": str(machine.project)}
    return json.dumps({"hook_event_name": "PreToolUse", **call, **place, **fields}).encode()


def test_a_call_is_finished_though_the_resident_was_killed_inside_it(machine):
    host = machine.start()
    host.ran(host.shell("make"))
    running, asked = host.shell("pytest"), host.shell("git push")
    machine.kill_resident()
    host.after(running, "3 passed")
    host.batch(asked, "No.")
    assert [each.outcome for each in machine.actions()] == ["succeeded", "succeeded", "not_applied"]
    assert machine.actions()[1].result == "3 passed"
    host.ran(host.shell("pytest"))
    host.ran(host.shell("make"))

    host.shell("deploy")
    host.kill()
    machine.kill_resident()
    later = machine.start()
    assert "deploy" in later.greeting["systemMessage"]
    assert later.shell("deploy").decision == "ask"


def test_a_session_that_a_killed_resident_was_closing_is_closed_by_the_next(machine):
    host = machine.start()
    host.shell("deploy")
    machine.kill_resident()
    states = States(machine.installation.folder)
    states.save(attrs.evolve(states.find(host.session), host=None, has_ended=True))
    assert "deploy" in machine.start().greeting["systemMessage"]


def test_bad_input_is_denied(machine):
    for given in (
        b"",
        b"\xff{",
        b"[]",
        b"[" * 100_000,
        event(machine, hook_event_name=None),
        event(machine, session_id=7),
        event(machine, tool_input="ls"),
        event(machine, tool_use_id=None),
        event(machine, cwd="relative"),
    ):
        assert run_hook(machine.installation.command, given).decision == "deny", given[:200]
    assert run_hook(machine.installation.command, event(machine, hook_event_name="New")) == {}
    large = {"file_path": "a", "content": "é" * 500_000}
    written = event(machine, tool_name="Write", tool_input=large)
    assert run_hook(machine.installation.command, written) == {}


def test_a_broken_policy_or_a_missing_log_denies_until_it_is_back(machine):
    host, log = machine.start(), machine.installation.log
    machine.installation.policy.write_text("rules: [")
    assert "policy.yaml" in host.shell("ls").reason
    assert "policy.yaml" in probe(machine.installation).problem
    machine.installation.policy.write_text(POLICY)
    host.ran(host.shell("ls"))
    log.rename(away := log.with_name("away"))
    assert "has gone" in host.shell("ls").reason
    assert not log.exists()
    away.rename(log)
    assert probe(machine.installation).problem is None
    assert len(machine.actions()) == 1


def test_a_call_whose_after_hook_failed_is_not_taken_for_refused(machine):
    host, log = machine.start(), machine.installation.log
    told, untold = host.shell("make a"), host.shell("make b")
    log.rename(away := log.with_name("away"))
    assert "has gone" in host.after(untold)["systemMessage"]
    away.rename(log)
    host.batch(told, "Exit code 1")
    host.batch(untold, "done")
    host.note_claude_result(told, "Exit code 1")
    host.send("Stop")
    assert [each.outcome for each in machine.actions()] == ["succeeded", "unknown"]


def test_a_stopped_resident_is_denied_for_and_a_late_permit_is_withdrawn(machine):
    machine.start()
    hasty = attrs.evolve(machine.installation, deadline=0.5).command
    resident = machine.resident
    resident.suspend()
    try:
        assert "no answer within 0.5 seconds" in run_hook(hasty, event(machine)).reason
    finally:
        resident.resume()
    # As a client that gives up once it has sent its event.
    script = (
        "import os, runpy, sys; c = runpy.run_path(sys.argv[1]); os.chdir(sys.argv[2]);"
        "s, secret = c['Client']()._connect(); e = sys.stdin.buffer.read();"
        "s.write(b'%s 0 %d\\n%s' % (secret, len(e), e)); s.read(1)"
    )
    subprocess.run([hasty[0], "-c", script, *hasty[3:]], input=event(machine), check=True)
    wait_for(lambda: [each.disposition for each in machine.actions()] == ["abandoned"])


def test_a_hook_that_cannot_start_its_resident_denies(machine):
    machine.installation.file.write_text('{"environment": {}}')
    assert "hook install" in run_hook(machine.installation.command, event(machine)).reason
    shutil.rmtree(machine.installation.folder)
    assert run_hook(machine.installation.command, event(machine)).decision == "deny"
    stop = run_hook(machine.installation.command, event(machine, hook_event_name="Stop"))
    assert list(stop) == ["systemMessage"]


def test_neither_the_project_nor_the_environment_steers_it(machine):
    trap = f"open({str(machine.folder / 'ran')!r}, 'w')"
    for name in ("json", "sitecustomize", "wal_gateway", "psutil"):
        (machine.project / f"{name}.py").write_text(trap)
    steering = dict.fromkeys(
        ("PYTHONPATH", "PYTHONHOME", "HOME", "WAL_GATEWAY_KEYS", "WAL_GATEWAY_LOG"),
        str(machine.project),
    )
    options = {"cwd": machine.project, "env": os.environ | steering}
    assert run_hook(machine.installation.command, event(machine), **options) == {}
    assert not (machine.folder / "ran").exists()
    assert str(machine.project) not in machine.resident.environ().values()


def test_racing_hooks_share_one_resident_which_ends_when_idle(tmp_path):
    with contextlib.closing(Machine(tmp_path, idle_seconds=1)) as machine:
        hosts = [machine.start(source=None) for _ in range(4)]
        for host in hosts:
            host.post("PreToolUse", tool_name="Bash", tool_input={"command": "ls"}, tool_use_id="1")
        assert [host.receive() for host in hosts] == [{}] * 4
        resident = machine.resident
        assert all(each.run_is_open for each in machine.actions())
        for host in hosts:
            host.kill()
        wait_for(lambda: has_ended(resident), 60)
        assert [each.state for each in machine.actions()] == ["started_unknown"] * 4


def test_the_resident_gives_way_after_an_upgrade_or_another_install(machine, monkeypatch):
    package = machine.folder / "site" / "wal_gateway"
    shutil.copytree(Path(wal_gateway.__file__).parent, package)
    client = package / "hooks" / "client.py"
    monkeypatch.setattr("wal_gateway.hooks.installation.CLIENT", client)
    host = machine.start()
    running, first = host.shell("make"), machine.resident
    client.write_text(client.read_text() + "\n")
    host.after(running)
    second = machine.resident
    attrs.evolve(machine.installation, skips_prompt=True).save()
    assert host.shell("make").decision == "allow"
    assert len({first, second, machine.resident}) == 3
    wait_for(lambda: has_ended(first) and has_ended(second))
    assert machine.actions()[0].outcome == "succeeded"
