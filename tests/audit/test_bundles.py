import base64
import json

import pytest
from sample_log import check, rechained, with_field

from wal_gateway.audit import bundles
from wal_gateway.audit.problems import Problem
from wal_gateway.errors import GatewayError
from wal_gateway.queries.index.operations import prove


def kinds_in(bundle):
    return [json.loads(proved["record"])["kind"] for proved in bundle["records"]]


def values_in(bundle):
    return [json.loads(p["value"]["canonical"]) for p in bundle["records"] if "value" in p]


def test_an_action_is_proved_without_the_run_that_repeated_it(sealed):
    assert any(b'"run_id":"ticket-boris","action_id":5,' in line for line in sealed.lines)
    bundle = sealed.log.do(prove, 5, with_values=True)
    assert "boris" not in json.dumps(bundle)
    assert values_in(bundle) == [{"order": "A-1", "amount": 20.5}, {"receipt": "for A-1"}]
    found = check(bundle, sealed.late, keys=[sealed.key])
    assert (found["records"], found["actions"], found["runs"]) == (5, [5], ["ticket-anna"])


def test_a_run_is_proved_without_the_action_that_it_repeated(sealed):
    bundle = sealed.log.do(prove, run_id="ticket-boris", with_values=True)
    own = [line.decode() for line in sealed.lines if b"ticket-boris" in line]
    assert [proved["record"] for proved in bundle["records"]] == own
    assert "tool.replayed" in kinds_in(bundle)
    assert values_in(bundle) == [{"order": "B-1", "amount": 20.5}, {"receipt": "for B-1"}]
    assert "anna" not in json.dumps(bundle) and "A-1" not in json.dumps(bundle)


def test_a_damaged_index_of_runs_lets_no_other_run_in(log):
    sound = log.do(prove, run_id="ticket-boris")
    log.sql("UPDATE run_records SET run = 'ticket-boris'", file="cache/index-1.db")
    assert log.do(prove, run_id="ticket-boris") == sound


def test_values_are_there_only_if_asked_for_and_never_with_a_secret(sealed, log):
    assert values_in(log.do(prove, 5)) == []
    with log.paying("card") as refund:
        refund.pay("C-1", 5, pin="1234")
    bundle = log.do(prove, run_id="card", with_values=True)
    assert values_in(bundle) == [{"receipt": "for C-1"}]
    assert "secret" in bundle["records"][1]["withheld"]
    assert check(bundle, keys=[sealed.key])["checkpoint_size"] > sealed.late.size


def test_part_of_a_value_cannot_be_moved_into_its_salt(sealed):
    bundle = sealed.log.do(prove, 5, with_values=True)
    value = bundle["records"][0]["value"]
    salt = base64.b64decode(value["salt"]) + value["canonical"][:11].encode()
    value.update(salt=base64.b64encode(salt).decode(), canonical=value["canonical"][11:])
    with pytest.raises(Problem, match="does not match its digest"):
        check(bundle, keys=[sealed.key])


def test_covered_records_are_proved_without_keys_or_writing(sealed, log):
    (log.wal / "keys.json").unlink()
    assert check(log.do(prove, 5), keys=[sealed.key])["records"] == 5
    assert log.lines == sealed.lines


def test_the_auditors_own_checkpoint_must_be_tied_to_the_bundle(sealed):
    with pytest.raises(GatewayError, match="prove --from") as caught:
        check(sealed.log.do(prove, 5), sealed.early, keys=[sealed.key])
    assert not isinstance(caught.value, Problem)
    for option in ("earlier", "checkpoint"):
        bundle = sealed.log.do(prove, 5, **{option: sealed.early.note})
        assert check(bundle, sealed.early, keys=[sealed.key])["records"] == 5


def test_two_histories_under_one_key_are_found_out(sealed, tmp_path):
    ours, theirs = (sealed.log.copy(tmp_path / name) for name in ("ours", "theirs"))
    ours.refund("one", "X")
    theirs.refund("two", "Y")
    held = ours.checkpoint()
    with pytest.raises(Problem, match="not shown to extend"):
        check(theirs.do(prove, run_id="two"), held, keys=[sealed.key])
    with pytest.raises(Problem, match="not those that the checkpoint signed"):
        theirs.do(prove, earlier=held.note)


def test_a_rewritten_record_is_not_proved(sealed, log):
    log.replace(rechained(with_field(sealed.lines, 5, target="elsewhere")))
    with pytest.raises(Problem):
        log.do(prove, 5)


def test_what_cannot_be_proved_is_refused_by_name(sealed, monkeypatch):
    monkeypatch.setattr(bundles, "MAX_BUNDLE_RECORDS", 9)
    for message, arguments in {
        "Name what to prove": {},
        "not both": {"action_id": 5, "run_id": "ticket-anna"},
        "no action 6": {"action_id": 6},
        "no run": {"run_id": "ticket-\udcff"},
        "at most 9 records": {"run_id": "ticket-anna"},
        "Give a later one": {"run_id": "ticket-boris", "checkpoint": sealed.early.note},
        "takes the earlier": {"earlier": sealed.late.note, "checkpoint": sealed.early.note},
        "not a checkpoint": {"earlier": "text"},
    }.items():
        with pytest.raises(GatewayError, match=message):
            sealed.log.do(prove, **arguments)


def test_a_bundle_with_two_readings_is_refused(sealed):
    text = json.dumps(sealed.log.do(prove, 5)).replace('"seq": 5,', '"seq": 5, "record": "x",')
    with pytest.raises(Problem, match="given twice"):
        check(text.encode(), keys=[sealed.key])
