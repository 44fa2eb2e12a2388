import random

import pytest
from retention_site import now
from sites import die

from wal_gateway import AlreadyDone, Applied, ApprovalRequired, GatewayError, NotApplied
from wal_gateway.audit.problems import Problem
from wal_gateway.queries.index import operations
from wal_gateway.retention import batches, erase, legal_hold
from wal_gateway.store import vacuum


def test_by_age_the_bytes_leave_the_files_and_the_chain_stays(shop):
    shop.refund("old", "A-1", "A-2", note="x" * 20_000)
    cutoff = now()
    shop.refund("new", "B-1")
    old, new, records = shop.sealed("old"), shop.sealed("new"), shop.records()
    assert shop.on_disk(old) == old.keys()

    assert shop.erase(dry_run=True, before=cutoff)["payloads"] == len(old) == 6
    assert (shop.records(), shop.readable(old)) == (records, old.keys())
    assert shop.erase(before=cutoff)["payloads"] == 6
    assert shop.readable(old | new) == shop.on_disk(old | new) == new.keys()
    *unchanged, erased, scrubbed = shop.records()
    assert (unchanged, scrubbed["kind"]) == (records, "retention.scrubbed")
    assert (erased["by"], erased["selection"]) == ("olga", {"before": cutoff})
    assert shop.erase(before=cutoff)["payloads"] == 0
    assert shop.records()[-1] == scrubbed


def test_a_keyed_repeat_of_an_erased_action_never_runs(shop):
    shop.refund("first", "A-1")
    shop.erase()
    [answer] = shop.refund("second", "A-1")
    assert (type(answer), answer.result, shop.ledger.entries) == (AlreadyDone, None, ["A-1"])


@pytest.mark.parametrize("selection", [{"run": "anna"}, {"principal": "anna"}], ids=str)
def test_by_run_or_principal_it_takes_inner_runs_and_no_other(shop, small_steps, selection):
    gateway, refund = shop.open()
    for number in range(3):
        with gateway.run("anna", principal="anna") as run:
            run.add_context("ask", "refund my order", trusted=True)
            refund(f"A-{number}")
            with gateway.run("helper", principal="bot"):
                refund(f"H-{number}")
        with gateway.run("boris", principal="boris"):
            refund(f"B-{number}")
    gateway.close()
    hers, his = shop.sealed("anna", "helper"), shop.sealed("boris")
    assert shop.erase(before=1, **selection)["payloads"] == 0
    assert shop.erase(**selection)["payloads"] == len(hers) == 21
    assert shop.readable(hers | his) == shop.on_disk(hers | his) == his.keys()


@pytest.mark.parametrize("run_id", ["asked", "started"])
def test_an_action_of_two_runs_loses_its_arguments_with_either(shop, run_id):
    [asked] = shop.refund("asked", "A-1", amount=5000)
    shop.operator().approve(asked.action_id, by="olga")
    assert shop.refund("started", "A-1", amount=5000) == ["receipt for A-1"]
    shop.erase(run=run_id)
    assert not shop.readable([asked.action_id])


def test_unsettled_actions_keep_theirs_until_they_are_settled(shop):
    shop.refund("run", "A-1", "lost-1")
    [asked] = shop.refund("run", "A-2", amount=5000)
    assert isinstance(asked, ApprovalRequired)
    gateway, _ = shop.open()
    [lost] = gateway.actions(state="started_unknown")
    done = shop.erase()
    assert (done["payloads"], done["unsettled_actions"]) == (3, [lost.id, asked.action_id])

    gateway.approve(asked.action_id, by="olga")
    gateway.resume(asked.action_id)
    assert gateway.action(lost.id).args["order"] == "lost-1"
    gateway.resolve(lost.id, Applied("by hand"))
    assert shop.erase()["kept"] == {"held": 0, "unsettled": 0}
    assert (shop.sealed("run"), shop.ledger.entries) == ({}, ["A-1", "lost-1", "A-2"])


def test_an_expired_request_is_erased_and_cannot_be_resumed(shop, monkeypatch):
    [asked] = shop.refund("run", "A-1", amount=5000)
    year = 365 * 86400
    monkeypatch.setattr("wal_gateway.store.leases.Leases.clock", lambda db: now() + year * 10**6)
    assert shop.erase()["payloads"] == 2
    gateway, _ = shop.open()
    gateway.approve(asked.action_id, by="olga")
    with pytest.raises(GatewayError, match="no longer stored"):
        gateway.resume(asked.action_id)
    assert shop.ledger.entries == []


def test_recovery_after_an_erasure_still_has_the_arguments(make_shop):
    shop = make_shop()

    def pay(gateway, body):
        return gateway.tool("pay")(lambda order: body())

    shop.crash(lambda: pay(shop.gateway(), die)("A-1"))
    assert shop.erase()["payloads"] == 0
    gateway, seen = shop.gateway(), []
    pay(gateway, None).reconcile(lambda action: seen.append(action.args) or NotApplied())
    gateway.recover()
    assert seen == [{"order": "A-1"}]


def test_a_hold_covers_inner_runs_until_it_is_released(shop):
    gateway, refund = shop.open()
    with gateway.run("case"), gateway.run("inner"):
        refund("A-1")
    gateway.close()
    assert shop.hold("case", dry_run=True).changed
    assert shop.do(legal_hold.list_holds) == []
    assert shop.hold("case", reason="in court").changed
    assert not shop.hold("case").changed
    assert shop.hold("inner", release=True).held_through == ["case"]
    for selection in ({}, {"run": "inner"}):
        assert shop.erase(**selection)["payloads"] == 0
    [listed] = shop.do(legal_hold.list_holds)
    assert (listed.run_id, listed.by, listed.reason) == ("case", "olga", "in court")

    shop.hold("case", release=True)
    assert (shop.erase()["payloads"], shop.do(legal_hold.list_holds)) == (4, [])


@pytest.mark.parametrize("meanwhile", ["hold", "rollback"])
def test_an_exemption_that_comes_just_before_the_commit_counts(shop, monkeypatch, meanwhile):
    gateway, refund = shop.open()
    refund.compensate(lambda action: 1 / 0)
    with gateway.run("case"):
        refund("A-1")
    commit = batches.commit

    def late(store, work):
        monkeypatch.setattr(batches, "commit", commit)
        if meanwhile == "hold":
            shop.hold("case")
        else:
            gateway.rollback("case")
        return commit(store, work)

    monkeypatch.setattr(batches, "commit", late)
    done = shop.erase()
    assert (done["payloads"], sum(done["kept"].values())) == (0, 3)


@pytest.mark.parametrize("seed", range(2))
def test_sqlite_leaves_no_copy_of_a_payload_that_it_moved_between_pages(make_shop, seed):
    shop, chance = make_shop(), random.Random(seed)
    gateway, refund = shop.open()
    runs = [f"run-{number}" for number in range(4)]
    for number in range(120):
        with gateway.run(chance.choice(runs)):
            refund(f"A-{number}", note="x" * chance.choice([0, 30, 200, 900, 5000]))
    gateway.close()
    for run_id, sealed in [(run_id, shop.sealed(run_id)) for run_id in runs]:
        shop.erase(run=run_id)
        assert shop.on_disk(sealed) == set()
    shop.verify()


def test_a_long_reader_delays_only_the_scrubbing(shop, monkeypatch):
    monkeypatch.setattr(vacuum, "READER_WAIT_SECONDS", 0.1)
    shop.refund("run", "A-1")
    sealed = shop.sealed("run")
    with shop.store() as reader, reader.read() as view:
        view.last_seq()
        with pytest.raises(GatewayError, match="bytes are still in the files"):
            shop.erase()
    assert (shop.readable(sealed), shop.records("retention.scrubbed")) == (set(), [])
    monkeypatch.undo()
    shop.erase()
    assert (shop.on_disk(sealed), len(shop.records("retention.scrubbed"))) == (set(), 1)


def test_one_job_at_a_time(shop):
    shop.refund("run", "A-1")
    with (
        shop.store() as other,
        other.reclaimer.alone(),
        pytest.raises(GatewayError, match="at work"),
    ):
        shop.erase()
    assert shop.erase()["payloads"] == 3


def test_a_slip_erases_nothing(shop):
    shop.refund("run", "A-1")
    for selection in ({"run": "rnu"}, {"run": ""}, {"principal": ""}, {"principal": "\udc80"}):
        with pytest.raises(GatewayError, match="has no run"):
            shop.erase(**selection)
    with pytest.raises(GatewayError, match="Say what to erase"):
        shop.do(operations.erase, erase.Selection(), "olga")
    with pytest.raises(GatewayError, match="has no run"):
        shop.hold("rnu")
    assert len(shop.sealed("run")) == 3


def test_verify_tells_an_erased_payload_from_a_lost_one_and_one_put_back(make_shop):
    shop = make_shop()
    shop.refund("erased", "A-1")
    shop.refund("kept", "B-1")
    (seq, data), kept = min(shop.sealed("erased").items()), min(shop.sealed("kept"))
    shop.erase(run="erased")
    shop.change("INSERT INTO payloads VALUES (?, ?)", seq, data)
    with pytest.raises(Problem, match=f"Record {seq} .* put back"):
        shop.verify()
    shop.change("DELETE FROM payloads WHERE seq IN (?, ?)", seq, kept)
    with pytest.raises(Problem, match=f"Record {kept} .* is missing"):
        shop.verify()
    shop.change("UPDATE erased SET last_seq = ?", kept)
    with pytest.raises(Problem, match="index `erased`"):
        shop.verify()


def test_rollback_refuses_an_action_whose_arguments_are_gone(make_shop):
    shop, undone = make_shop(), []
    gateway, refund = shop.open()
    refund.compensate(undone.append)
    with gateway.run("run"):
        refund("A-1")
    shop.erase()
    with pytest.raises(GatewayError, match="have been erased"):
        gateway.rollback("run")
    assert undone == []
