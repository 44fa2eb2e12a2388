import os
import shutil
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wcmatch import glob

from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.matchers import compile_matcher, resolve_paths
from wal_gateway.policy.model import MatchResult


@pytest.fixture
def app(tmp_path):
    """A working folder beside a secret one, with links between them."""
    app = tmp_path / "app"
    (app / "work/a/b").mkdir(parents=True)
    (tmp_path / "secret").mkdir()
    (app / "work/out").symlink_to(tmp_path / "secret")
    (app / "work/deep").symlink_to("a/b")
    (app / "work/dangling").symlink_to(tmp_path / "secret/new")
    (app / "work/loop").symlink_to("loop")
    (app / "shortcut").symlink_to("work")
    (tmp_path / "secret/exit").symlink_to(app / "work/a")
    return app


@pytest.mark.parametrize(
    "path",
    [
        "../secret/k",
        "../secret",
        "../SECRET/k",
        "./work/..//../secret/./k/",
        "missing/../../secret/k",
        "{root}/secret/.hidden/k",
        "/{root}/secret/k",
        "work/out/k",
        "work/dangling",
        "work/out/../secret/k",
        "../secret/exit/k",
        "work/out/exit",
    ],
)
def test_a_deny_matches_any_way_to_name_the_place(rule, app, path):
    secrets = rule("path", f"{app.parent}/secret/**", folder=app)
    assert secrets.deny(path.format(root=app.parent)) == "yes"


@pytest.mark.parametrize("path", ["secret/k", "../secrets/k", "../secret/../k", ".", ""])
def test_a_deny_leaves_other_places_alone(rule, app, path):
    assert rule("path", "../secret/**", folder=app).deny(path) == "no"


@pytest.mark.parametrize(
    "path", ["work", "work/", "work/.x", "./work/new/../b", "work/deep/c", "shortcut/a"]
)
@pytest.mark.parametrize("pattern", ["work/**", "./work/**", "shortcut/**"])
def test_an_allow_covers_what_resolves_into_its_folder(rule, app, pattern, path):
    assert rule("path", pattern, folder=app).allow(path) == "yes"


@pytest.mark.parametrize(
    "path",
    [
        "work/out/a",
        "work/dangling",
        "work/..",
        "work/out/../x",
        "work/deep/../../x",
        "workshop/a",
        "WORK/a",
        "/work/a",
    ],
)
def test_an_allow_does_not_cover_what_may_lead_out(rule, app, path):
    assert rule("path", "work/**", folder=app).allow(path) == "no"


@pytest.mark.parametrize(
    "path",
    [
        "work/loop/../out/k",
        "work/a\0",
        " /etc/passwd",
        "work/a\n",
        "work/\udc80",
        "file:///etc/passwd",
        "work/" + "a/" * 300,
        "work/" + "a" * 300,
        "work/" + "a" * 5000,
    ],
    ids=lambda path: ascii(path[:20]),
)
def test_a_path_that_tools_could_read_differently_cannot_be_evaluated(rule, app, path):
    assert rule("path", "**", folder=app).allow(path) == "cannot"


@pytest.mark.parametrize(
    ("pattern", "path", "answer"),
    [
        ("*.txt", ".a.txt", "yes"),
        ("*.txt", "a/b.txt", "no"),
        ("**/.env*", "/elsewhere/.env.local", "yes"),
        ("**/.env*", "a.env", "no"),
        ("./**/*.py", "/elsewhere/a.py", "no"),
        ("./**/*.py", "a.py", "yes"),
        ("**/.git/**", "a/.git", "yes"),
        ("**/*.{pem,key}", "a/b.key", "yes"),
        ("log-[0-9]?", "log-1a", "yes"),
        ("/", "/", "yes"),
        ("/**", "/", "yes"),
        ("a/*", "a", "no"),
    ],
)
def test_wildcards(rule, pattern, path, answer):
    assert rule("path", pattern).allow(path) == rule("path", pattern).deny(path) == answer


@given(
    st.lists(st.sampled_from(["a", "b", "*", "**", "a*", "?"]), min_size=1, max_size=6),
    st.lists(st.sampled_from(["a", "b", "ab", ".a"]), min_size=1, max_size=7),
)
def test_globs_agree_with_wcmatch_apart_from_the_folder_itself(parts, names):
    pattern, path = "/" + "/".join([*parts, "z"]), "/" + "/".join([*names, "z"])
    matcher = compile_matcher("path", [pattern], [], base_dir="/")
    answer = matcher.test(path, broad=False, paths={path: {"resolved": [path], "typed": []}})
    assert answer is MatchResult.of(
        glob.globmatch(path, pattern, flags=glob.GLOBSTAR | glob.DOTGLOB)
    )


def test_wildcards_in_the_base_folder_are_literal(rule, tmp_path):
    work = rule("path", "work/**", folder=tmp_path / "[a]*")
    assert work.allow("work/x") == "yes"
    assert work.allow("../ab/work/x") == "no"


def test_a_deny_also_takes_brackets_literally(rule):
    assert rule("path", "app/[id]/**").deny("app/[id]/page.tsx") == "yes"


@pytest.mark.parametrize(("written", "given"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_only_a_deny_ignores_unicode_normal_forms(rule, written, given):
    cafe = rule("path", unicodedata.normalize(written, "café/*é"))
    path = unicodedata.normalize(given, "café/thé")
    assert (cafe.deny(path), cafe.allow(path)) == ("yes", "no")


def test_a_tilde_is_the_home_folder(rule, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert rule("path", "~/.ssh/**").deny("home/.ssh/id") == "yes"
    assert rule("path", "home/.ssh/**").deny("~/.ssh/id") == "yes"
    assert rule("path", "~/notes/**").allow("~/notes/a") == "yes"
    assert rule("path", "./**", folder=tmp_path / "app").allow("~/a") == "no"


def test_an_except_does_not_excuse_a_link_to_a_denied_file(rule, tmp_path):
    (tmp_path / ".env.bad.example").symlink_to(".env")
    env_files = rule("path", "**/.env*", excepts=["**/*.example"])
    assert env_files.deny(".env.example") == "no"
    assert env_files.deny(".env.bad.example") == env_files.deny(".env.EXAMPLE") == "yes"


def test_recorded_paths_give_the_same_answer_after_the_files_are_gone(app):
    matcher = compile_matcher("path", ["work/**"], [], base_dir=str(app))
    paths = resolve_paths(["work/out/a", ["work/a"], None, 7], str(app))
    shutil.rmtree(app)
    assert matcher.test("work/out/a", broad=False, paths=paths) is MatchResult.NO
    assert matcher.test("work/a", broad=False, paths=paths) is MatchResult.YES


def test_without_a_working_folder_only_absolute_paths_can_be_evaluated():
    matcher = compile_matcher("path", ["**"], [], base_dir=os.sep)
    paths = resolve_paths(["a", "/a"], None)
    assert matcher.test("/a", broad=True, paths=paths) is MatchResult.YES
    with pytest.raises(Unevaluable, match="not resolved"):
        matcher.test("a", broad=True, paths=paths)


@pytest.mark.posix
def test_a_name_that_the_locale_cannot_write_is_left_unresolved():
    script = (
        "from wal_gateway.policy.matchers import compile_matcher, resolve_paths\n"
        "compile_matcher('path', ['zo\\xeb/**'], [], base_dir='/')\n"
        "print(*resolve_paths(['/zo\\xeb/a', '/zoe/a'], '/'))"
    )
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env) == b"/zoe/a\n"
