"""The digests that holds compare mean what the table of holds says."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wal_gateway.records import values
from wal_gateway.records.digests import Digests
from wal_gateway.records.keys import Keys, Secrets
from wal_gateway.records.values.compare import are_identical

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
