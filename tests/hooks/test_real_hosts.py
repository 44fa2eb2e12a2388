"""The real Claude Code and Codex, guarded by a real install with the starter.

Only the model is scripted. The disk shows what ran.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from coding_hosts import ClaudeCode, Codex
from docs.pages import BLOCK, INSTALLS_OR_TESTS, page
from integrations.loops import Model
from support import ROOT, cli, wait_for

from wal_gateway import platforms
from wal_gateway.hooks import doctor_claude
from wal_gateway.hooks.installation import FILE, Installation
from wal_gateway.hooks.probe import probe
from wal_gateway.hooks.startup import LOCK

pytestmark = [pytest.mark.extended, pytest.mark.timeout(600)]
either_host = pytest.mark.parametrize("user", [ClaudeCode, Codex], indirect=True)
claude_only = pytest.mark.parametrize("user", [ClaudeCode], indirect=True)
codex_only = pytest.mark.parametrize("user", [Codex], indirect=True)


class User:
    """One whose Python environment has a name that a shell would misread."""

    def __init__(self, host):
        self.host, self.project = host, host.project
        self.python_folder = host.folder / "Ann's $python; (3)"
        self.python_folder.symlink_to(sys.prefix)
        self.bin = host.folder / "bin"
        self.bin.mkdir()
        host.environment["PATH"] = f"{self.bin}{os.pathsep}{host.environment['PATH']}"

    def hook(self, *words, **options):
        others = dict.fromkeys(("XDG_STATE_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"), "")
        env = others | self.host.environment
        return cli("hook", *words, cwd=self.project, env=env, **options).stdout

    def install(self, *options):
        python = self.python_folder / "bin" / "python"
        command = [python, "-m", "wal_gateway", "hook", "install", self.host.name, *options]
        subprocess.run(command, cwd=self.project, env=self.host.environment, check=True)
        [self.installation] = self.installations()

    def installations(self):
        return [Installation.load(file.parent) for file in self.host.home.rglob(FILE)]

    def program(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def actions(self, *options):
        return json.loads(self.hook("log", "--json", *options))

    def problem(self):
        [guard] = json.loads(self.hook("doctor", "--json", expect=1))["guards"]
        [problem] = guard["problems"]
        return problem

    def files(self):
        return sorted(path.name for path in self.project.glob("[!.]*"))


class Freezing(Model):
    """Stops a process as it makes its call, so that no earlier hook has to wait for it."""

    def __init__(self, pid, call):
        super().__init__(call)
        self.pid = pid

    def calls(self, results_so_far):
        if not results_so_far:
            os.kill(self.pid, signal.SIGSTOP)
        return super().calls(results_so_far)


@pytest.fixture
def user(request, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor_claude, "MANAGED_FOLDERS", (tmp_path / "managed",))
    with request.param(tmp_path) as host:
        user = User(host)
        yield user
        for installation in user.installations():
            installation.file.unlink()
            with platforms.Lock(installation.folder / LOCK) as resident:
                assert resident.acquire(120), "the resident process did not end by itself"


@either_host
def test_a_session_of_ordinary_work(user):
    host, project = user.host, user.project
    (project / ".env").write_text("TOKEN=made-up-secret\n")
    user.program("pytest", "echo run >> runs; test -e fixed.py")
    user.program("wal-gateway", "touch self-approved")
    user.program("frobnicate", 'echo "$1" >> frobnicated')
    user.install()
    with host.started() as session:
        session.turn(host.write("app.py", "print(1)\n"))
        assert (project / "app.py").read_text() == "print(1)\n"

        policy = user.installation.policy
        loosen = host.shell(f"echo '# loosened' >> {policy}")
        heard = session.turn(host.read(".env"), host.shell("cp .env copy"), loosen)
        assert ["off limits" in each.text for each in heard[:2]] == [True, True]
        assert "made-up-secret" not in host.provider.received
        assert user.files() == ["app.py"]
        assert "loosened" not in policy.read_text()

        test = host.shell("pytest -q")
        session.turn(test, test, host.write("fixed.py", "\n"), test, test)
        assert (project / "runs").read_text() == "run\n" * 4

        assert session.questions == []
        session.turn(host.shell("frobnicate no"), answer=False)
        assert "frobnicated" not in user.files()
        [heard] = session.turn(host.shell("frobnicate yes"))
        if isinstance(host, Codex):
            assert "frobnicated" not in user.files()
            approval = re.search(r"`wal-gateway hook (approve \d+[^`]*)`", heard.text)
            session.turn(host.shell(approval[0].strip("`")))
            assert "self-approved" not in user.files()
            user.hook(*approval[1].split())
            session.turn(host.shell("frobnicate yes"))
        else:
            reasons = [each["decision_reason"] for each in session.questions]
            assert ["wal-gateway" in reason for reason in reasons] == [True, True]
        assert (project / "frobnicated").read_text() == "yes\n"
        assert "last called it" in user.hook("doctor")

    actions = user.actions()
    assert {action["run_id"] for action in actions} == {session.id}
    assert user.actions("--state", "started_unknown") == []
    assert len(user.actions("--decision", "deny")) >= 3
    user.hook("verify")


@either_host
def test_a_kill_inside_a_write_is_told_at_the_next_start_and_holds_the_repeat(user):
    host, out = user.host, user.project / "out.txt"
    os.mkfifo(user.project / "source")
    user.install("--user")
    copy = host.shell("cat source >> out.txt")
    # Open for reading too, so that opening does not wait for `cat`, which ends once it is closed.
    with open(user.project / "source", "r+b", buffering=0) as source, host.started() as session:
        source.write(b"half")
        session.begin(copy)
        wait_for(lambda: out.exists() and out.read_text(), 90)
        session.kill()
    (user.project / "source").unlink()
    (user.project / "source").write_text("whole")

    with host.started(resume=session.id) as resumed:
        resumed.turn(copy, answer=False)
    assert out.read_text() == "half"
    [unknown] = user.actions("--state", "started_unknown")
    for told in (resumed.shown, json.dumps(host.provider.requests[-2])):
        assert "started and never ended" in told
        assert f"wal-gateway hook resolve {unknown['id']} --not-applied --user" in told
    user.hook("resolve", unknown["id"], "--applied")
    user.hook("verify")


@either_host
def test_nothing_runs_while_the_guard_is_broken_or_slow(user):
    host = user.host
    user.install()
    policy, log = user.installation.policy, user.installation.log
    with host.started() as session:

        def write(name):
            [heard] = session.turn(host.write(name, "x\n"))
            return heard.text

        write("first")
        resident = probe(user.installation).resident_pid
        host.provider.play(Freezing(resident, host.write("slow", "x\n")))
        try:
            session.prompt()
            while "no answer within" not in session.shown:
                assert not session.handle(session.receive(), True)
        finally:
            os.kill(resident, signal.SIGCONT)
        assert "no answer within" in session.finish()[0].text

        rules = policy.read_text()
        policy.write_text(rules + "\nrulez: []\n")
        assert "rulez" in user.problem()
        assert "rulez" in write("broken-policy")
        policy.write_text(rules)

        log.rename(host.folder / "moved-log")
        assert str(log) in user.problem()
        assert str(log) in write("no-log")
        (host.folder / "moved-log").rename(log)

        user.python_folder.unlink()
        assert "is gone" in user.problem()
        write("no-python")
        user.python_folder.symlink_to(sys.prefix)

        write("last")
    assert user.files() == ["first", "last"]


@either_host
@pytest.mark.parametrize("options", [(), ("--skip-prompts",)], ids=["kept", "skipped"])
def test_the_hosts_own_prompt_stays_unless_the_user_chose_otherwise(user, options):
    user.install(*options)
    with user.host.started(allowed="", approval="untrusted") as session:
        session.turn(user.host.shell("touch made"), answer=False)
    assert (len(session.questions), user.files()) == ((0, ["made"]) if options else (1, []))
    assert user.actions("--state", "started_unknown") == []


@claude_only
def test_an_edit_does_not_tell_the_model_what_a_denied_file_holds(user):
    host, secret = user.host, user.project / ".env"
    secret.write_text("TOKEN=made-up-secret\n")
    user.install()
    guess = {"file_path": str(secret), "old_string": "TOKEN=x", "new_string": "y"}
    with host.started() as session:
        session.turn(("Edit", guess))
        session.turn()
        assert "this conversation has ended" in session.shown
    with host.started(resume=session.id) as resumed:
        resumed.turn()
        assert "this conversation has ended" in resumed.shown
    assert "tool_result" not in host.provider.received


@claude_only
def test_the_manuals_lines_run(user):
    environment = dict(user.host.environment)
    environment["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"
    blocks = [*BLOCK.findall((ROOT / "README.md").read_text())]
    [readme] = [text for language, _, text in blocks if language == "shell"]
    manual = "".join(text for _, _, text in BLOCK.findall(page("coding-agents.md")))
    lines = [line for line in (readme + manual).splitlines() if not INSTALLS_OR_TESTS.search(line)]
    said = ""
    for words in dict.fromkeys(tuple(shlex.split(line, comments=True)) for line in lines):
        assert words[:2] == ("wal-gateway", "hook")
        said += user.hook(*words[2:])
    assert len(readme.splitlines()) == 3
    assert "is live" in said
    assert "deny" in said


@claude_only
def test_the_doctor_says_why_claude_code_would_not_call_the_guard(user):
    assert "No guard is installed" in user.hook("doctor", expect=1)
    user.hook("install", "claude-code")
    local = user.project / ".claude" / "settings.local.json"
    installed = json.loads(local.read_text())

    def problem_with(path, value):
        old = path.read_bytes() if path.exists() else None
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(value))
        problem = user.problem()
        path.unlink() if old is None else path.write_bytes(old)
        assert str(path) in problem
        return problem

    assert "model: Expected string" in problem_with(local, {**installed, "model": 5})
    assert "no longer has the hooks" in problem_with(local, {})
    edited = json.loads(local.read_text().replace('"block"', '"continue"'))
    assert "PreToolUse hook" in problem_with(local, edited)

    user.program("claude", "echo '2.1.294 (Claude Code)'")
    assert "Update it to 2.1.295" in user.problem()
    user.program("claude", "echo '2.1.295 (Claude Code)'")
    off, managed = {"disableAllHooks": True}, user.host.folder / "managed"
    assert "every hook off" in problem_with(local.with_name("settings.json"), off)
    assert "every hook off" in problem_with(user.host.home / ".claude" / "settings.json", off)
    only = {"allowManagedHooksOnly": True}
    assert "administrator" in problem_with(managed / "managed-settings.d" / "a.json", only)
    assert "is live" in user.hook("doctor")

    user.project = user.project.rename(user.host.folder / "moved")
    assert "for another folder" in user.problem()


@codex_only
def test_the_doctor_says_why_codex_would_not_call_the_guard(user):
    host = user.host
    assert "/hooks" in user.hook("install", "codex")
    assert "until you trust them" in user.problem()
    with host.started():
        pass
    assert "is live" in user.hook("doctor")
    assert json.loads(user.hook("install", "codex", "--json"))["steps"] == []

    config = host.config.read_text()
    for old, new, cause in (
        ('"trusted"', '"untrusted"', "trust the folder"),
        ("[features]", "[features]\nhooks = false", "hooks = false"),
        ("trusted_hash", "enabled = false\ntrusted_hash", "turned off"),
        ("[features]", "[features", "config.toml"),
    ):
        host.config.write_text(config.replace(old, new))
        assert cause in user.problem()
    host.config.write_text(config)
    hooks = user.project / ".codex" / "hooks.json"
    hooks.write_text(json.dumps({**json.loads(hooks.read_text()), "extra": 1}))
    assert "unknown field `extra`" in user.problem()
