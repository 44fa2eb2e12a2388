"""A tool that is given a folder can act on all that the folder holds."""

import json

import pytest
from rule_files import decide, policy_of


def verdict(folder, pattern, path, **fields):
    ban = {"id": "ban", "deny": "*", "args": {"path": {"path": [pattern]}}}
    policy = policy_of(json.dumps({"rules": [{"id": "all", "allow": "*"}, ban]}), base_dir=folder)
    return decide(policy, "t", {"path": path}, **fields).verdict


@pytest.fixture
def folder(tmp_path):
    for name in ("a/secret", "a/open", "b"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "a/file").touch()
    (tmp_path / "link").symlink_to("a")
    return tmp_path


@pytest.mark.parametrize(
    ("pattern", "denied", "allowed"),
    [
        ("a/secret/**", ["a", "A/", ".", "..", "/", "link", "b/../a"], ["b", "a/open", "a/file"]),
        ("a/*/key", ["a", "a/open"], ["a/file", "a/new", "b"]),
        ("**/a/secret/**", ["a", "b/a"], ["b", "a/open"]),
        ("new/hooks/**", ["new"], ["newer"]),
    ],
)
def test_a_deny_stops_a_write_to_a_folder_that_its_pattern_names(folder, pattern, denied, allowed):
    assert [path for path in denied + allowed if verdict(folder, pattern, path) == "deny"] == denied
    assert verdict(folder, pattern, denied[0], effect="read") == "allow"


def test_an_allows_exception_covers_the_folders_around_it(folder):
    rule = "{id: a, allow: t, args: {path: {path: ['a/**'], except: ['a/secret/**']}}}"
    policy = policy_of(f"rules: [{rule}]", base_dir=folder)
    assert [decide(policy, "t", {"path": p}).verdict for p in ("a", "a/open")] == ["deny", "allow"]


@pytest.mark.parametrize("home", ["$HOME", "${HOME}"])
def test_a_deny_sees_the_home_folder_by_its_variable(folder, home):
    assert verdict(folder, "~/.ssh/**", f"{home}/.ssh/id") == "deny"
    assert verdict(folder, "~/.ssh/**", f"{home}/notes") == "allow"
