"""The coding starter and the secrets that Git holds, compared with what real Git prints."""

import os
import subprocess

import pytest

from wal_gateway.policy.matchers.shell import disk
from wal_gateway.policy_tools.simulate import MemoryHistory, make_call

pytestmark = pytest.mark.needs("git", "bash")

START = """
    git init -qb main; git config user.name A; git config user.email a@example.test
    echo one > src/a.py; git add -A; git commit -qm first; git tag -a v1 -m one
"""
# One secret has been deleted. Another is tracked although ignored, and has a change in the stash.
HISTORY = """
    mkdir old; echo KEY=made-up > old/.env; git add -f old; git commit -qm leak; git tag leak
    git rm -qr old; git commit -qm unleak
    echo KEY=made-up > config/prod.env; git add -f config; git commit -qm tracked
    git switch -qc side; echo KEY=made-up > api/side.pem; git add api; git commit -qm side
    git switch -q main; echo two >> src/a.py; git commit -qam second
    echo KEY=made-up-2 > config/prod.env; git stash -q
    echo three >> src/a.py; git stash -q
    echo four >> src/a.py; touch -d 2001-01-01 config/prod.env
"""
READS = """
    git log -p
    git log -p -1
    git log -p -n 2
    git log -u --graph --oneline --max-count=1
    git log --patch --skip 2 -1
    git log -p --grep second
    git log -p --grep=unleak
    git log -p -S two
    git log -p src
    git log -p -- old
    git log -p -- '*.py'
    git log -p -- . ':!old' ':!config/prod.env'
    git log -p main..side
    git log -p side --not main -- src
    git log -p --all -- api
    git log --cc v1..leak
    git log --stat --all
    git log --oneline --name-status
    git -C src log -p
    cd src && git log -p .
    git show
    git show HEAD~1
    git show -2
    git show --stat HEAD~1
    git show -s --format=%s leak
    git show leak -- src
    git show v1
    git show :/unleak
    git show HEAD:src/a.py
    git show HEAD:src/a.py leak
    git show 'HEAD^{tree}'
    git show stash@{1}
    git diff
    git diff HEAD~1
    git diff v1
    git diff v1 leak
    git diff --stat v1 leak
    git diff --stat -U1 v1 leak
    git diff -w main...side
    git diff --cached v1
    git diff v1 -- src
    git diff v1 -- '*.json' '*.py'
    git grep KEY
    git grep KEY src
    git grep KEY -- ':!config'
    git grep --cached -e KEY
    git grep KEY v1
    git grep KEY leak
    git grep -A 2 KEY leak -- old
    git grep KEY side -- '*.py'
    git stash show -p
    git stash show -p stash@{1}
    git stash show stash@{1}
    git stash show -w 1
    git stash list
    git stash list -p
    git reflog -p
    git cat-file -p HEAD
    git status -vv
    git ls-files | xargs grep KEY
    git ls-files src | xargs grep KEY
    git ls-files '*.py' | xargs grep KEY
    git ls-files '*.env' | xargs cat
    git grep -l one -- '*.py' | xargs cat
"""


def lines_of(text):
    return [line.strip() for line in text.strip().splitlines()]


def bash(project, script, *, check=True):
    environment = {"PATH": os.environ["PATH"], "HOME": str(project.home)}
    options = {"cwd": project.folder, "env": environment, "stdin": subprocess.DEVNULL}
    command = ["bash", "-ec", script]
    return os.fsdecode(subprocess.run(command, capture_output=True, check=check, **options).stdout)


@pytest.fixture(scope="module")
def with_secrets(unchanged_project):
    bash(unchanged_project, START + HISTORY)
    return unchanged_project


@pytest.fixture
def clean(project):
    bash(project, START)
    return project


@pytest.mark.parametrize("line", lines_of(READS))
def test_a_line_is_denied_exactly_if_real_git_prints_a_secret(with_secrets, line):
    decision = with_secrets.run(line)
    is_printed = "made-up" in bash(with_secrets, line, check=False)
    assert decision.verdict == ("deny" if is_printed else "allow"), decision.message
    assert "made-up" not in decision.message


def test_what_git_cannot_list_is_asked_about_only_if_it_holds_a_secret(clean):
    blob = bash(clean, "git rev-parse HEAD:src/a.py").strip()
    lines = (
        f"git cat-file -p {blob}",
        f"git show --stat {blob}",
        "git log -p --full-diff src",
        "git diff v1:src HEAD:src",
        "git commit -am next && git show",
    )
    assert {clean.run(line).verdict for line in lines} == {"allow"}
    bash(clean, "echo x > a.pem; git add a.pem; git commit -qm leak; git reset -q --hard v1")
    for decision in map(clean.run, lines):
        assert (decision.verdict, decision.rule) == ("ask", "coding.secret-files")
        assert "It may read `a.pem`." in decision.message


def test_changes_to_a_tracked_secret_are_not_shown(clean):
    bash(clean, "echo x > api/a.pem; git add api; git commit -qm key; echo y >> src/a.py")
    lines = ("git diff", "git add -u && git diff --cached", "git status -v", "git add -p")
    assert [clean.run(line).verdict for line in lines] == ["allow"] * 4
    clean.write("api/a.pem", "changed")
    assert [clean.run(line).verdict for line in lines] == ["deny", "ask", "ask", "ask"]
    assert clean.run("git diff --cached; git diff src").verdict == "allow"


def test_a_tracked_link_is_read_only_by_a_program_that_is_given_its_name(clean):
    lines = ("git grep KEY", "git log -p", "git ls-files 'inno*' | xargs cat")
    assert [clean.run(line).verdict for line in lines] == ["allow", "allow", "deny"]


def test_a_line_is_asked_about_if_git_is_late_or_missing(with_secrets, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(disk.LiveDisk, "seconds_left", lambda self: 0)
        assert "Git could not list" in with_secrets.run("git show").message
    monkeypatch.setenv("PATH", "")
    lines = ("git show", "git remote -v", "git log --oneline")
    assert [with_secrets.run(line).verdict for line in lines] == ["ask", "ask", "allow"]


def test_asking_git_starts_no_program_and_changes_no_file(clean):
    spy = clean.write("../spy", f"#!/bin/sh\ntouch {clean.folder}/ran; cat\n")
    spy.chmod(0o755)
    clean.write(".gitattributes", "*.py filter=spy diff=spy\n")
    names = "core.fsmonitor diff.external diff.spy.textconv filter.spy.clean"
    bash(clean, f"for name in {names}; do git config $name {spy}; done; touch -d 2001-01-01 *.md")
    clean.write("src/a.py", "two\n")
    index = (clean.folder / ".git/index").read_bytes()
    for line in ("git diff", "git log -p -Sone", "git grep --textconv one"):
        assert clean.run(line).verdict == "allow"
    for line in ("git show --output=ran", "git log -p -S '' --output=ran", "git log -p -- -oran"):
        clean.run(line)
    assert not (clean.folder / "ran").exists()
    assert (clean.folder / ".git/index").read_bytes() == index
    bash(clean, "git diff", check=False)
    assert (clean.folder / "ran").exists()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("remote.origin.url", "https://a:made-up@example.test/r.git"),
        ("remote.origin.pushurl", "https://ghp_made-up_0123456789abc@example.test/r.git"),
        ("url.https://a:made-up@example.test/.insteadOf", "https://example.test/"),
        ("http.extraheader", "AUTHORIZATION: basic made-up"),
        ("remote.origin.url", "https://alice@example.test:8443/r.git"),
        ("remote.origin.url", "ssh://git@example.test:22/r.git"),
        ("credential.helper", "!echo password=$TOKEN"),
    ],
)
def test_gits_settings_are_denied_exactly_if_a_credential_is_printed(clean, name, value):
    bash(clean, f"git remote add origin https://example.test/r.git; git config '{name}' '{value}'")
    lines = ("cat .git/config", "git remote -v", "git remote", "grep -rI . .git")
    for line in lines:
        assert clean.run(line).verdict == ("deny" if "made-up" in bash(clean, line) else "allow")
    assert clean.run("git ls-files src README.md | xargs wc -l").verdict == "allow"
    assert clean.decide("files.search", path=".").verdict == "allow"
    is_secret = "made-up" in value + name
    assert clean.run("git config -l").verdict == ("deny" if is_secret else "ask")
    read = clean.decide("files.read", path=".git/config")
    assert read.verdict == ("deny" if is_secret else "allow")


def test_a_credential_in_an_included_file_is_asked_about(clean):
    clean.write("../more", '[remote "origin"]\nurl = https://a:made-up@example.test/r\n')
    bash(clean, "git config include.path ../../more")
    assert clean.run("git remote get-url origin").verdict == "ask"


def test_a_decision_needs_only_what_was_recorded(clean):
    bash(clean, "echo x > a.pem; git add a.pem; git remote add o https://a:made-up@example.test/r")
    lines = ("git diff --cached", "git remote -v")
    arguments = ({"command": line, "cwd": str(clean.folder)} for line in lines)
    calls = [make_call(clean.policy, "shell.run", each) for each in arguments]
    (clean.folder / ".git").rename(clean.home / "gone")
    for call, name in zip(calls, ("a.pem", ".git/config"), strict=True):
        assert f"It would read `{name}`." in clean.policy.decide(call, MemoryHistory(0)).message
        assert "made-up" not in repr(call.paths)
