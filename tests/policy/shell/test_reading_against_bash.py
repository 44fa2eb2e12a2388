"""Compares a reading with what bash does: the same words, in the same folders, and the same files.

The only programs on the path are stand-ins that record their arguments. A line is run only if it
was read in full, and if every path that it names is inside the scratch folder.
"""

import os
import random
import shutil
import subprocess
from collections import Counter

import pytest

from wal_gateway.policy.matchers.shell.disk import LiveDisk
from wal_gateway.policy.matchers.shell.reader import read_line

BASH = shutil.which("bash")
LINES = int(os.environ.get("WAL_GATEWAY_TEST_LINES", "600"))
FILES = ("a.py", "b.py", ".hidden.py", "two words", "sub/c.py", "sub/deep/d.txt", "[x]")
# fmt: off
PIECES = (
    "a", "b.py", "sub/", "-n", "--out=", "'a b'", '"a b"', "''", '""', "a\\ b", "\\$v", '"\\$v"',
    '"a\\b"', '"\\""', "'\\'", "\\\n", '"a\\\nb"', "#", "'#'", "$v", '"$v"', "${v}", "$w", '"$w"',
    "$e", "*", "*.py", "?.py", "[ab]", "[!a]", "'*'", "\\*", "*/", "{a,b}", "{a,}", "{1..3}", "{}",
    "{3..1}", "{", "}", ",", "~", "~/", "=", "$PWD", '"$HOME"', "$(pwd)", "`pwd`", "$'a\\tb'",
    '"$"', "é", "!", "\"$(cat <<'E'\nit's (a) $v \"x\"\nE\n)\"", "$(cat <<E\na b\nE\n)",
)
FORMS = (
    *["ok W W", "no W", "ok W"] * 3, "ok W > out", "ok >> W", "ok W 2>&1", "ok < a.py W", "cd sub",
    "cd sub && ok W", "cd sub/deep; no W",
    "cd deep", "cd missing", "v=W", "w=W", "ok W # no W\nok", "ok <<E W\nno $v\nE\nok", "exit",
    "ok <<-'E'\n\t$(no a)\n\tE\nok", "ok <<E\n$(no W)\nE\nok", "export V=W", "V=W ok $v",
)
JOINTS = (
    "L; L", "L && L", "L || L", "L\nL", "L &&\nL", "L | ok W", "L & L", "(L); L", "{ L; }; L",
    "if L; then L; else L; fi", "for v in W W; do L; done", "for w in a b; do L && break; L; done",
    "while no; do L; done", "{ L; } > out", "! L",
)
# fmt: on
START = "v='x y'; w='*.py'; e=; "
STAND_IN = """#!/bin/sh
text=; for each in "$PWD" %s "$@"; do text="$text$each\x01"; done
printf '%%s\\0' "$text" >> '%s'
exit %d
"""


def line_of(chance, depth):
    def filled(char):
        if char == "W":
            return "".join(chance.choices(PIECES, k=chance.choice((1, 1, 2, 3))))
        return line_of(chance, depth - 1) if char == "L" else char

    line = "".join(map(filled, chance.choice(JOINTS if depth > 0 else FORMS)))
    if chance.random() < 0.1:
        at = chance.randrange(len(line))
        return line[:at] + chance.choice("'\"\\#;&|<>(){}$` \n") + line[at:]
    return line


def files_in(folder):
    return {str(path): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.extended
@pytest.mark.needs("bash")
def test_bash_runs_and_writes_only_what_the_reading_says(tmp_path, monkeypatch):
    programs, work, log = tmp_path / "bin", tmp_path / "work", tmp_path / "log"
    programs.mkdir()
    for name, status in (("ok", 0), ("no", 1)):
        (programs / name).write_text(STAND_IN % (name, log, status))
        (programs / name).chmod(0o555)
    (programs / "cat").symlink_to(shutil.which("cat"))
    monkeypatch.setenv("HOME", str(work))
    chance, seen, before = random.Random(18), Counter(), None
    for _ in range(LINES):
        if files_in(work) != before:
            shutil.rmtree(work, ignore_errors=True)
            for name in FILES:
                (work / name).parent.mkdir(parents=True, exist_ok=True)
                (work / name).write_text("x")
            before = files_in(work)
        line = START + line_of(chance, chance.choice((0, 0, 1, 1, 2)))
        reading = read_line(line, LiveDisk(None), str(work))
        paths = {(os.path.normpath(path), access) for path, access in reading.paths}
        is_inside = all(f"{path}/".startswith(f"{work}/") for path, _ in paths)
        said = {tuple(word.text for word in each.words) for each in reading.commands}
        is_known = all(word.is_known for each in reading.commands for word in each.words)
        if reading.doubts or not (is_inside and is_known) or any("/" in s[0] for s in said):
            continue
        log.write_text("")
        # Background jobs inherit the extra descriptor, so its pipe closes only when all have ended.
        subprocess.run(
            [BASH, "--norc", "--noprofile", "-c", f"exec 9>&1\n{line}"],
            cwd=work,
            env={"PATH": str(programs), "HOME": str(work), "LC_ALL": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=120,
        )
        after = files_in(work)
        written = {path for path, data in after.items() if before.get(path) != data}
        assert written <= {path for path, access in paths if access == "write"}, line
        ran = [call.split("\x01")[:-1] for call in log.read_text().split("\0")[:-1]]
        # A glob is expanded before the line runs, so it misses a file that the line makes.
        if not (after.keys() - before.keys() and set(line[len(START) :]) & set("*?[w")):
            for folder, *words in ran:
                assert tuple(words) in said, line
                assert (folder, "list") in paths, line
            seen.update(ran=bool(ran), moved=any(call[0] != str(work) for call in ran))
        seen.update(wrote=bool(written))
    assert seen["ran"] > LINES / 3, seen
    assert min(seen["wrote"], seen["moved"]) >= 3, seen
