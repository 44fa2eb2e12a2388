"""The manual mirrors the table of holds, and the digests behind it mean what it says."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from wal_gateway.records import holds, values
from wal_gateway.records.digests import Digests
from wal_gateway.records.keys import Keys, Secrets
from wal_gateway.records.values.compare import are_identical

WORDS = {
    "Unknown": "unknown",
    "Rejected": "rejected",
    "Failed": "failed",
    "Unseen success": "unseen",
    "Late success": "late",
    "Equal": "equal",
    "Equal, to a new tool": "renamed",
    "Equal, with the same secrets": "same_secrets",
    "Same values, changed parameters": "changed",
    "Identical": "identical",
    "Reworded": "reworded",
    "Same principal": holds.ANY_RUN,
    "Same principal, or anyone if impersonal": (*holds.ANY_RUN, "anyone"),
    "Anyone if impersonal": ("anyone",),
    "Same caller": holds.SAME_CALLER,
    "Same caller, or same principal if cut off": (*holds.SAME_CALLER, "principal_if_cut_off"),
    "Until settled": "until_settled",
    "Until the request expires": "until_expiry",
    "An hour†": "own_run",
    "An hour": "hour",
}


def test_the_manual_has_each_row_that_holds_in_order():
    page = (ROOT / "docs" / "holds.md").read_text()
    section = page.partition("\n## The table of holds")[2].partition("\n## ")[0]
    written = []
    for line in re.findall(r"^\| (`.+) \|$", section, re.MULTILINE)[1:]:
        name, *middle, error, ways = line.replace("`", "").split(" | ")
        ways = ways.lower().replace(" after a ", "_after_").split(", ")
        written.append((name, *map(WORDS.get, middle), error, tuple(ways)))

    assert written == [
        (row.name, row.earlier, row.arguments, row.scopes, row.lasts, row.error, row.ways_out)
        for row in holds.TABLE
        if row.error
    ]


SECRETS = Secrets(bytes(32), {1: bytes(32)}, 1, bytes(32))
KEYS = Keys("log", SECRETS, lambda: SECRETS)
words = st.text("ab$é", min_size=1, max_size=2)
leaves = st.integers(-3, 3) | words | st.binary(max_size=2) | st.decimals(0, 9, places=1)
trees = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3)
)
arguments = st.dictionaries(words, trees, max_size=4).map(lambda some: {"id": 7, **some})


def digests(args, defaulted=()):
    return Digests.of(values.to_tree(args), KEYS, defaulted)


@pytest.mark.slow
@given(arguments, trees)
def test_an_added_default_or_null_leaves_a_call_equal_and_identical(args, default):
    later = {**args, "added": default, "empty": None}

    assert digests(args).equal_hash == digests(later, ["added"]).equal_hash
    before, after = values.to_tree(args), values.to_tree(later)
    assert are_identical(before, after, ["added", "empty"])
    assert not are_identical(before, after, ["added"])
    assert not are_identical(after, before, [])


@given(arguments, arguments)
def test_other_values_are_neither_equal_nor_reworded(one, other):
    if values.canonical(values.to_tree(one)) != values.canonical(values.to_tree(other)):
        first, second = digests({**one, "note": "a b"}), digests({**other, "note": "a b"})
        assert not first.equal & second.equal
        assert not first.reworded & second.reworded


@given(arguments, words)
def test_free_text_at_any_depth_is_a_rewording(args, word):
    first = digests({**args, "mail": {"to": word, "lines": ["one text"]}})
    second = digests({**args, "mail": {"to": word, "lines": ["another text", "and more"]}})

    assert first.reworded & second.reworded
    assert not first.equal & second.equal
