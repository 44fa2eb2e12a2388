"""Path rules against a Windows file system. Wine cannot make junctions, so none is tried."""

import ctypes
import json
import os

import pytest
from rule_files import call_of, decide, policy_of

from wal_gateway.policy_tools.simulate import MemoryHistory

pytestmark = pytest.mark.windows

RULES = """
rules:
  - {id: project, allow: t, args: {path: {path: ["./**", "~/notes/**"]}}}
  - {id: secrets, deny: t, args: {path: {path: ["Private Keys/**", "**/.env"]}}}
"""


def short(path):
    buffer = ctypes.create_unicode_buffer(1024)
    assert ctypes.windll.kernel32.GetShortPathNameW(str(path), buffer, len(buffer))
    assert "~" in os.path.basename(buffer.value)
    return buffer.value


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = tmp_path / "A long project"
    (project / "Private Keys").mkdir(parents=True)
    (project / "Private Keys/id.pem").write_text("key")
    (project / ".env").write_text("key")
    monkeypatch.chdir(project)
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "home"))
    return project


def test_every_name_that_opens_a_denied_file_is_denied(project):
    policy, key = policy_of(RULES, base_dir=project), project / "Private Keys/id.pem"
    names = [
        *("PRIVATE KEYS\\ID.PEM", "Private Keys.\\id.pem. .", ".ENV.", "x\\..\\.env"),
        *(str(key), f"\\\\?\\{key}", f"\\\\.\\{key}", str(key)[2:], f"{project.drive}.env"),
        *(short(key.parent) + "\\id.pem", short(project / ".env")),
    ]
    for name in names:
        with open(name) as file:
            assert file.read() == "key"
        decision = decide(policy, "t", {"path": name}, effect="read")
        assert (name, decision.rule, decision.reason) == (name, "secrets", "rule")


@pytest.mark.parametrize("start", [str, short])
def test_new_files_are_placed_by_their_real_folder(project, start):
    policy = policy_of(RULES, base_dir=start(project))
    expected = {
        "src\\new.py": "project",
        f"{short(project)}\\new.py": "project",
        f"{project}\\NEW.py".upper(): "project",
        "a\\" * 150 + "deep.py": "project",
        "~\\notes\\a": "project",
        "..\\beside.py": None,
        short(project / "Private Keys") + "\\new\\id": "secrets",
        f"/{project.drive[0].lower()}{project.as_posix()[2:]}/Private Keys/new": "secrets",
        ".env:stream": "secrets",
    }
    assert {name: decide(policy, "t", {"path": name}).rule for name in expected} == expected
    assert decide(policy, "t", {"path": "NUL"}).reason == "unevaluable"


def test_what_is_recorded_decides_alike_without_the_files_or_the_home(project, monkeypatch):
    start = short(project)
    policy = policy_of(RULES, base_dir=start)
    calls = [call_of(policy, "t", {"path": name}) for name in ("a.py", "~/notes/a", "../a.py")]
    monkeypatch.chdir(project.parent)
    monkeypatch.setenv("USERPROFILE", "C:\\elsewhere")
    project.rename("gone")
    later = policy_of(RULES, base_dir=start)
    for call in calls:
        call.paths = json.loads(json.dumps(call.paths))
    verdicts = [later.decide(call, MemoryHistory()).verdict for call in calls]
    assert verdicts == ["allow", "allow", "deny"]


def test_a_regular_expression_is_evaluated():
    policy = policy_of("rules: [{id: a, allow: t, when: \"args.x.matches('^é+$')\"}]")
    assert [decide(policy, "t", {"x": x}).verdict for x in ("éé", "e")] == ["allow", "deny"]
