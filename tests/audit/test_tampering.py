"""Whatever is done to a store, an export or a bundle, `verify` finds what a checkpoint covers."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_log import check, export_of, rechained, with_byte, with_field

from wal_gateway.audit.problems import Problem
from wal_gateway.errors import GatewayError
from wal_gateway.queries.index.operations import prove
from wal_gateway.store.transaction import DamagedRecord

KINDS = ["edit", "remove", "swap", "repeat", "cut"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


def tampered(draw, lines, kind, first, covered):
    """The lines after one act of tampering, and the first record that it touched."""
    seq = draw(st.integers(first, covered))
    before, line, after = lines[: seq - 1], lines[seq - 1], lines[seq:]
    if kind == "edit":
        name = draw(st.sampled_from(sorted(json.loads(line).keys() - {"seq", "prev"})))
        if name == "schema_version":
            name = "added"
        value = draw(JSON.filter(lambda value: value != json.loads(line).get(name)))
        return with_field(lines, seq, **{name: value}), seq
    if kind == "swap":
        other = draw(st.integers(0, len(after) - 1))
        return [*before, after[other], *after[:other], line, *after[other + 1 :]], seq
    changed = {"remove": after, "repeat": [before[-1] if before else after[0], line, *after]}
    return [*before, *changed.get(kind, [])], seq


@pytest.mark.slow
@pytest.mark.parametrize("rewritten", [False, True], ids=["as it is", "chain rewritten"])
@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data())
def test_tampering_with_an_export_is_found(sealed, kind, rewritten, data):
    lines, seq = tampered(data.draw, sealed.lines, kind, 1, sealed.late.size)
    lines = rechained(lines) if rewritten else lines
    with pytest.raises(Problem) as caught:
        check(export_of(lines), sealed.late, keys=[sealed.key])
    assert caught.value.seq <= seq <= caught.value.last_seq
    assert rewritten or caught.value.seq == seq


@pytest.mark.slow
@pytest.mark.parametrize("rewritten", [False, True], ids=["as it is", "chain rewritten"])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=25)
@given(data=st.data())
def test_tampering_with_a_store_is_found(sealed, log, kind, rewritten, data):
    lines, seq = tampered(data.draw, sealed.lines, kind, 2, sealed.late.size)
    log.replace(rechained(lines) if rewritten else lines)
    with pytest.raises(Problem) as caught:
        log.verify(sealed.late, key=sealed.key)
    assert rewritten or caught.value.seq == seq


@pytest.mark.parametrize("seq", [1, 3, 9])
def test_any_changed_byte_of_an_export_names_its_record(sealed, seq):
    export, start = export_of(sealed.lines), len(export_of(sealed.lines[: seq - 1]))
    for place in range(start, start + len(sealed.lines[seq - 1])):
        for byte in {export[place] ^ 1, ord("9"), ord("\n"), 0xFF} - {export[place]}:
            with pytest.raises(Problem) as caught:
                check(with_byte(export, place, byte))
            assert caught.value.seq == seq, (place - start, byte)


@pytest.mark.parametrize("seq", [1, 3])
def test_a_changed_byte_of_a_store_names_its_record_and_stays(sealed, log, seq):
    line = sealed.lines[seq - 1]
    for name in (b'"seq":', b'"prev":"', b'"ts_monotonic":1', b'"unix_', b'"log_id":"', b'"owner'):
        if name in line:
            place = line.index(name) + len(name)
            changed = with_byte(line, place, line[place] ^ 1)
            log.sql("UPDATE records SET body = ? WHERE seq = ?", changed, seq)
            with pytest.raises((Problem, DamagedRecord)) as caught:
                log.verify()
            assert (caught.value.seq, log.lines[seq - 1]) == (seq, changed)


def test_a_cut_tail_and_a_rewritten_chain_pass_without_a_checkpoint(sealed):
    forged = rechained(with_field(sealed.lines, 5, target="elsewhere"))
    assert check(export_of(forged))["covered"] == check(export_of(forged[:9]))["covered"] == 0


def test_several_checkpoints_narrow_the_range(sealed):
    forged = rechained(with_field(sealed.lines, sealed.early.size + 3, added=1))
    with pytest.raises(Problem, match="rewritten") as caught:
        check(export_of(forged), sealed.late, sealed.early, keys=[sealed.key])
    assert (caught.value.seq, caught.value.last_seq) == (sealed.early.size + 1, sealed.late.size)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("DELETE FROM payloads WHERE seq = 5", "Record 5 is bad: its payload is missing"),
        ("UPDATE payloads SET data = x'000100' WHERE seq = 5", "Record 5 .* does not decrypt"),
        ("UPDATE records SET action_id = 10 WHERE seq = 6", "Record 6 .* another action"),
        ("DELETE FROM records WHERE seq = 7", "Record 7 is missing"),
        ("DELETE FROM names", "index `names`"),
    ],
)
def test_payloads_and_indexes_are_checked(log, query, message):
    log.sql(query)
    with pytest.raises(Problem, match=message):
        log.verify()


@pytest.fixture(scope="module")
def bundle(sealed):
    return sealed.log.do(prove, run_id="ticket-anna", with_values=True, earlier=sealed.early.note)


def texts(node):
    """Each string of a bundle, as its container and its key there."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(child, str):
            yield node, key
        elif not isinstance(child, int):
            yield from texts(child)


def test_every_text_of_a_bundle_is_bound(sealed, bundle):
    forged = copy.deepcopy(bundle)
    for container, key in texts(forged):
        text = container[key]
        container[key] = text[:9] + ("B" if text[9] == "A" else "A") + text[10:]
        with pytest.raises(Problem):
            check(forged, keys=[sealed.key])
        container[key] = text
    assert check(forged, keys=[sealed.key])["values"] == 4


@pytest.mark.parametrize("kind", ["edit", "swap", "repeat", "renumber", "cut", "rewrite"])
@settings(max_examples=30)
@given(data=st.data())
def test_tampering_with_a_bundle_is_found(sealed, bundle, kind, data):
    forged = copy.deepcopy(bundle)
    records = forged["records"]
    one, other = data.draw(st.permutations(range(len(records))))[:2]
    proved = records[one]
    if kind == "edit":
        proved["record"] = with_field([proved["record"]], 1, added=data.draw(JSON))[0].decode()
    elif kind == "swap":
        records[one], records[other] = records[other], proved
    elif kind == "repeat":
        records.insert(other, proved)
    elif kind == "renumber":
        proved["seq"] = data.draw(st.integers().filter(lambda seq: seq != proved["seq"]))
    elif kind == "cut":
        del proved["proof"][data.draw(st.integers(0, len(proved["proof"]) - 1))]
    else:
        forged["checkpoint"] = data.draw(
            st.sampled_from([sealed.early.note, sealed.late.note.replace("\n", "\n1", 1)])
        )
    with pytest.raises(Problem):
        check(forged, keys=[sealed.key])


@settings(max_examples=100)
@given(data=st.data())
def test_any_bytes_end_in_a_result_or_one_of_our_errors(sealed, bundle, data):
    forged = copy.deepcopy(bundle)
    container, key = data.draw(st.sampled_from(list(texts(forged))))
    container[key] = data.draw(JSON | st.just("\ud800"))
    forged[data.draw(st.sampled_from(["records", "earlier", "other"]))] = data.draw(
        JSON | st.just(forged["records"])
    )
    whole = data.draw(st.sampled_from([json.dumps(forged).encode(), export_of(sealed.lines), b""]))
    cut = data.draw(st.integers(0, len(whole)) | st.just(len(whole)))
    noise = data.draw(st.binary(max_size=8) | st.sampled_from([b"", b"[" * 10**5, b"9" * 10**4]))
    try:
        found = check(whole[:cut] + noise + whole[cut:], sealed.late, keys=[sealed.key])
    except GatewayError:
        return
    assert sealed.late.size in (found.get("covered"), found.get("checkpoint_size"))
