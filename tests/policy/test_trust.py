"""The quick ways to search trusted text agree with the plain one, and stay off the log's lock."""

from hypothesis import given, settings
from hypothesis import strategies as st
from sample_tools import held
from sites import Site

from wal_gateway import Denied
from wal_gateway.authority import trust_search
from wal_gateway.policy import trust

pieces = st.sampled_from(["a", "a", "b", " ", ".", "1", ",", "'s", "é", "中", "_", "a.", "a "])
texts = st.lists(st.tuples(pieces, st.integers(1, 14)), max_size=5).map(
    lambda runs: "".join(piece * times for piece, times in runs)
)


@settings(max_examples=500)
@given(texts, st.integers(0, 20), st.integers(1, 9))
def test_skipping_repetitions_and_indexing_words_lose_no_occurrence(text, start, length):
    value = text[start : start + length]
    found = trust.occurs_whole(value, text)
    quick = trust._occurrences
    trust._occurrences = lambda *_: (i for i in range(len(text)) if text.startswith(value, i))
    try:
        assert found == trust.occurs_whole(value, text)
    finally:
        trust._occurrences = quick
    assert not found or set(trust.words_in(value)) <= set(trust.words_in(text))


def test_a_run_of_one_letter_is_looked_at_only_near_its_ends():
    assert len(list(trust._occurrences("a" * 100_000, "a" * 400_000))) == 10


def test_long_texts_are_searched_off_the_lock_and_others_are_not_read(tmp_path, monkeypatch):
    site, searches = Site(tmp_path), []
    site.policy("rules: [{id: known, allow: send, when: run.trusts(args.to)}]")
    gateway = site.gateway()
    send = gateway.tool("send")(lambda to: None)

    def watched(value, text):
        database = gateway._runs.opener.current.authority.store._database
        searches.append((len(text), database.write_mutex.locked()))
        return trust.occurs_whole(value, text)

    monkeypatch.setattr(trust_search, "occurs_whole", watched)
    with gateway.run() as run:
        run.add_context("long", "ann " * 100_000, trusted=True)
        for number in range(100):
            run.add_context(f"m{number}", f"user{number}", trusted=True)
        send("ann")
        send("user7")
        held(Denied, send, "eve")
    site.close()

    assert searches == [(400_000, False), (5, True)]
