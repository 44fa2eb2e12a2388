"""A Windows agent's paths, decided on any system. `test_path_on_windows` uses a real disk."""

import json
import ntpath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.matchers import check_pattern, compile_matcher, resolve_paths
from wal_gateway.policy.matchers.path import LOADED
from wal_gateway.policy.matchers.path_windows import Disk
from wal_gateway.policy.path_syntax import from_shell, full_path, is_windows

APP, HOME = "C:\\app", "C:/Users/ann"
LINKS = {
    "c:/app/work/out": "C:/app/secret",
    "c:/app/work/deep": "C:/app/work/a/b",
    "c:/app/secret/exit": "C:/app/work",
    "c:/app/secret~1": "C:/app/secret",
    "z:": "//files/team",
}


class Linked(Disk):
    def __init__(self):
        super().__init__(HOME)
        self.seen = []

    def real(self, path):
        self.seen.append(path)
        for link, target in LINKS.items():
            if f"{path.lower()}/".startswith(f"{link}/"):
                return self.real((target + path[len(link) :]).rstrip("/"))
        return path

    def kind(self, path):
        self.seen.append(path)
        return "file" if "." in path else "folder"


@pytest.fixture(params=["embedded", "served"])
def answers(request):
    """What a deny and an allow of the pattern say."""

    def answer(pattern, text, *, cwd=APP, may_change=False):
        assert check_pattern("path", pattern) is None
        is_served = request.param == "served"
        matcher = compile_matcher("path", [pattern], [], base_dir="" if is_served else cwd)
        root = full_path(cwd, "", windows=True) if is_served else None
        asked = [text, "~", *matcher.patterns[0].folders(root)] if is_served else [text]
        paths = json.loads(json.dumps(resolve_paths(asked, cwd, Linked())))
        paths |= {} if is_served else {LOADED: {"~": [HOME]}}
        try:
            known = {"paths": paths, "root": root, "may_change": may_change}
            return tuple(matcher.test(text, broad=broad, **known).value for broad in (True, False))
        except Unevaluable:
            return "cannot"

    return answer


BOTH, DENY_ONLY, NEITHER = ("yes", "yes"), ("yes", "no"), ("no", "no")


@pytest.mark.parametrize("pattern", ["secret/**", "c:/APP/secret/**", "/app/secret/**"])
def test_every_spelling_of_a_place_matches(answers, pattern):
    spellings = r"""
        secret\k  SECRET/K  .\secret\\k\  C:\app\secret\k  c:/app/secret/k  \app\secret\k
        C:secret\k  \\?\C:\app\secret\k  \\.\c:\app\secret\k  \??\C:\app\secret\k  //?/C:/app/secret
        C:\..\..\app\secret\k  missing\..\secret\k  SECRET~1\k  work\out\k  secret\k.  secret\k:s
        secret\k::$DATA  secret\...
    """
    assert {text for text in spellings.split() if answers(pattern, text) != BOTH} == set()


@pytest.mark.parametrize(
    "text",
    [
        "secret.\\k",
        "secret \\k",
        "secret. .\\k",
        "secret::$INDEX_ALLOCATION\\k",
        "secret:$I30:$INDEX_ALLOCATION\\k",
        "work\\out.\\k",
        "/c/app/secret/k",
        "/C/app/work/out/k",
        "/cygdrive/c/app/secret/k",
        "/mnt/c/app/secret/k",
        "\\\\pc7\\C$\\app\\secret\\k",
        "\\\\?\\UNC\\pc7\\c$\\app\\work\\out\\k",
        "work\\out\\..\\secret\\k",
        "secret\\exit\\k",
    ],
)
def test_what_only_some_tools_read_as_the_place_matches_only_a_deny(answers, text):
    assert answers("secret/**", text) == DENY_ONLY


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("secret/**", "secrets\\k", NEITHER),
        ("secret/**", "D:\\app\\secret\\k", NEITHER),
        ("work/**", "work\\..\\k", NEITHER),
        ("work/**", "work\\deep\\..\\..\\k", DENY_ONLY),
        ("*.md", "README.MD", BOTH),
        ("*.md", "a\\b.md", NEITHER),
        ("*.md", "a.exe:b.md", DENY_ONLY),
        ("*.md", "a.md:b.exe", DENY_ONLY),
        ("[A-C]/é", "b\\É", BOTH),
        ("straße/**", "STRASSE\\a", DENY_ONLY),
        ("k/**", "\N{KELVIN SIGN}\\a", DENY_ONLY),
        ("**/.env", "D:\\a\\.ENV", BOTH),
        ("**/.env", "\\\\nas\\x\\.env", BOTH),
        ("**/.env", ".env.", DENY_ONLY),
        ("**/.env", ".env::$DATA", DENY_ONLY),
        ("**/[cd]*/**", "C:\\app\\a", NEITHER),
        ("/data/**", "D:\\data\\a", DENY_ONLY),
        ("/data/**", "\\\\nas\\x\\data\\a", DENY_ONLY),
        ("/c/data/**", "C:\\data\\a", DENY_ONLY),
        ("C:", "C:\\", BOTH),
        ("D:/**", "d:\\a", BOTH),
        ("D:/**", "a", NEITHER),
        ("../lib/**", "C:\\lib\\a", BOTH),
        ("//NAS/x/**", "\\\\nas\\X\\a", BOTH),
        ("//nas/x/**", "\\\\?\\UNC\\nas\\x\\..\\..\\a", BOTH),
        ("//nas/x/**", "C:\\nas\\x\\a", NEITHER),
        ("//nas/*/a", "\\\\nas\\y\\a", BOTH),
        ("//*/**", "C:\\a", NEITHER),
        ("//files/team/**", "Z:\\a", BOTH),
        ("~/.ssh/**", "C:\\users\\ANN\\.ssh\\id", BOTH),
        ("~/.ssh/**", "~\\.ssh\\id", BOTH),
        ("~/.ssh/**", "%UserProfile%\\.ssh\\id", DENY_ONLY),
        ("~/.ssh/**", "$env:USERPROFILE\\.ssh\\id", DENY_ONLY),
        ("~/.ssh/**", "${HOME}/.ssh/id", DENY_ONLY),
        ("./**", "console.log", BOTH),
    ],
)
def test_patterns(answers, pattern, text, expected):
    assert answers(pattern, text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("NUL", "work\\con.txt", "COM1:", "lpt¹", "aux .c", "CONOUT$", "D:secret", "a\\.. \\b"),
        *("\\\\.\\PhysicalDrive0", "\\\\.\\C:", "\\\\.\\pipe\\a", "\\\\?\\Volume{1}\\a", "\\\\nas"),
        *("\\\\?\\GLOBALROOT\\Device\\a", "\\\\localhost\\Users\\a", "\\\\127.0.0.1\\Users\\a"),
        *("\\\\nas\\x\\SECRET~1\\a", "a ", "a" * 256, "a\\" * 300),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_what_names_no_certain_file_cannot_be_evaluated(answers, text):
    assert answers("**", text) == "cannot"


def test_a_deny_stops_a_write_to_a_folder_around_its_place(answers):
    for pattern in ("secret/**", "/app/secret/**"):
        found = [answers(pattern, at, may_change=True)[0] for at in ("C:\\", "C:\\APP", "work")]
        assert found == ["yes", "yes", "no"]


def test_a_project_may_be_on_a_share(answers):
    assert answers("work/**", "\\work\\a", cwd="\\\\nas\\x") == BOTH


def test_only_servers_that_are_in_use_are_looked_at():
    disk = Linked()
    assert len(resolve_paths(["\\\\other\\x\\a\\..\\b", "a"], "\\\\NAS\\x", disk)) == 2
    assert {path.split("/")[2] for path in disk.seen} == {"NAS"}


@pytest.mark.parametrize(
    ("root", "path"), [("/app", "C:/app/secret/a"), ("C:/app", "/app/secret/a")]
)
def test_a_root_of_another_system_does_not_let_a_deny_miss(root, path):
    matcher = compile_matcher("path", ["secret/**"], [], base_dir="")
    with pytest.raises(Unevaluable, match="agent's system"):
        matcher.test(path, broad=True, paths={path: {"resolved": [path], "typed": []}}, root=root)


def test_a_posix_agents_paths_are_not_read_as_on_windows():
    def denies(pattern, path):
        matcher = compile_matcher("path", [pattern], [], base_dir="")
        paths = {path: {"resolved": [path], "typed": [], "kind": ["folder"]}}
        return matcher.test(path, broad=True, paths=paths, root="", may_change=True).value

    assert denies("**/.env", "/a/.env.") == denies("**/.env", "/a\\.env") == "no"
    assert denies("C:/secret/**", "/app") == denies("C:/secret/**", "/c/secret/a") == "no"
    assert denies("C:/secret/**", "/app/C:/secret/a") == denies("/:/a", "/:/a") == "yes"
    assert not is_windows("/:/a")


def test_git_bash_has_drives_only_on_windows():
    assert [from_shell(word, APP) for word in ("/c/a", "/d", "/cd/a")] == ["C:/a", "D:/", "/cd/a"]
    assert from_shell("/c/a", "/app") == "/c/a"


@given(
    st.sampled_from(["", "\\", "C:", "D:\\", "\\\\nas\\x\\"]),
    st.lists(st.sampled_from(["a", "b.c", ".", "..", "a\\", "b/"]), max_size=6),
)
def test_plain_paths_are_joined_as_python_joins_them(start, names):
    text = start + "\\".join(names)
    expected = ntpath.normpath(ntpath.join(APP, text)).replace("\\", "/")
    assert full_path(text, APP, windows=True) == expected
