"""Compares the `command` matcher with what bash runs.

The only programs on the path are stand-ins that record their arguments. No generated line names
a real program, or a file outside the temporary folder other than /dev/null.
"""

import re
import shutil
import subprocess
from collections import Counter

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from wal_gateway.policy.matchers import compile_matcher
from wal_gateway.policy.model import MatchResult

BASH = shutil.which("bash")
PROGRAMS = ("vcs", "count", "other")
ALLOW = compile_matcher("command", ["vcs status", "count"], [], base_dir="/")
DENY = compile_matcher("command", ["vcs push"], [], base_dir="/")
EXAMPLES = 1000


def one_of(*texts):
    return st.sampled_from(texts)


allowed = one_of("vcs status", "count", "count x", "'vcs' sta\"tus\"", "count 'a;b'", "count p*")
others = one_of(
    *("vcs push", 'v"cs" push', "vcs pu\\sh", "vcs pus?", "vcs p{u,}sh", "{vcs,push}", "vc? push"),
    *("./vcs push", "X=1 vcs push", "vcs >/dev/null push", "vcs 2>&1 push", "vcs >&-push"),
    *("other", "other vcs push", "vcs 'push'", "X=pu; vcs ${X}sh", "vcs {fd}>/dev/null push"),
)
suffixes = one_of(" 2>&1", " >/dev/null", " &>/dev/null", " >f", " 2>>f", " >&f", " <push", " #")
joints = one_of("; ", ";", " && ", " || ", " | ", "|", " |& ", " & ", "\n", " &&\n", " ")
wrappers = one_of(
    *("(@)", "{ @; }", "! @", "if @; then count; fi", "if count; then @; fi", "time @"),
    *("for i in 1; do @; done", "case a in a) @;; esac"),
    *("count $(@)", "count `@`", 'count "$(@)"', "count <(@)", "count '@'", 'count "@"'),
    *("eval '@'", "command @", "count \\ #; @", "count ${x:-`@`}", "count <<E\n$(@)\nE\n"),
    *("count >&'$(@)'", "test -v 'a[$(@)]'", "printf -v 'a[$(@)]' x", "trap '@' EXIT"),
)
lines = st.recursive(
    st.one_of(allowed, allowed.map(" {}".format), others),
    lambda inner: st.one_of(
        st.tuples(inner, joints, inner).map("".join),
        st.tuples(inner, suffixes).map("".join),
        st.builds(lambda wrapper, line: wrapper.replace("@", line), wrappers, inner),
    ),
    max_leaves=4,
)


@st.composite
def mistyped(draw):
    line = draw(lines)
    at = draw(st.integers(0, len(line)))
    return line[:at] + draw(one_of(*"'\"\\#;&|<>(){}[]*!=- \t\n\r\f\u00a0")) + line[at:]


def set_up(folder, log):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "push").touch()  # For globs to find.
    for name in PROGRAMS:
        (folder / name).write_text(f"#!/bin/sh\nprintf '%s\\0' \"{name}/$1\" >> '{log}'\n")
        (folder / name).chmod(0o555)
    log.write_text("")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def run_in_bash(line, folder, log):
    """The commands that ran, as `program/first argument`, and whether a file was written."""
    set_up(folder, log)
    before = contents(folder)
    # Background jobs inherit the extra descriptor, so its pipe closes only when all have ended.
    subprocess.run(
        [BASH, "--norc", "--noprofile", "-c", f"exec 9>&1\n{line}"],
        cwd=folder,
        env={"PATH": str(folder), "HOME": str(folder)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=30,
    )
    return set(log.read_bytes().decode().split("\0")[:-1]), contents(folder) != before


@pytest.mark.extended
def test_the_matcher_never_promises_less_than_bash_does(tmp_path):
    seen = Counter()

    @settings(max_examples=EXAMPLES)
    @given(st.one_of(lines, mistyped()))
    @example("count | count | count\nvcs push")
    @example("count \\ #; vcs push")
    def compare(line):
        # A stray character must not turn one of these into another absolute path.
        assume("/" not in re.sub(r">/dev/null(?=[ \n;|&)]|$)|\./vcs", "", line))
        ran, wrote = run_in_bash(line, tmp_path / "bin", tmp_path / "log")
        if ALLOW.test(line, broad=False, paths={}) is MatchResult.YES:
            seen["allowed"] += bool(ran)
            assert all(call == "vcs/status" or call.startswith("count/") for call in ran)
            assert not wrote
        if "vcs/push" in ran:
            answer = DENY.test(line, broad=True, paths={})
            seen[answer] += 1
            assert answer is not MatchResult.NO

    compare()
    assert min(seen["allowed"], seen[MatchResult.YES], seen[MatchResult.UNREADABLE]) >= 10, seen
