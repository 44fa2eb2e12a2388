"""What each format stored still opens, whole. The samples' keys guard nothing else."""

import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from postgres_server import shared_server
from support import cli, cli_json

from wal_gateway import AlreadyDone, Gateway, LimitExceeded, OutcomeUnknown

TRUST = ("--checkpoint", "checkpoint", "--public-key", "public-key")


@pytest.fixture(params=["v1", "v2"])
def sample(request, tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).parent / request.param, tmp_path / "sample")
    (folder / "log" / "keys.json").chmod(0o600)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("WAL_GATEWAY_LOG", "log")
    monkeypatch.setenv("WAL_GATEWAY_POLICIES", "policy.yaml")
    monkeypatch.setenv("WAL_GATEWAY_ARCHIVE", str(folder / "archive"))
    monkeypatch.setenv("BANK_TOKEN", "made-up")
    return folder


def test_the_log_its_archive_an_export_and_a_bundle_verify(sample):
    for source in ([], ["export.jsonl"], ["bundle.json"]):
        cli("verify", *source, *TRUST)
    assert cli("export").stdout == (sample / "export.jsonl").read_text()
    cli("migrate")
    cli("verify", *TRUST)


def test_the_rule_file_decides_as_it_did(sample):
    cli("policy", "test")
    assert cli_json("policy", "diff")["changes"] == []


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_keys_results_approvals_limits_and_a_crash_are_remembered(sample, store, pytestconfig):
    log, ran = "log", []
    if store == "postgres":
        log = shared_server(pytestconfig).url()
        cli("copy", log)
    with Gateway(log, keys="log/keys.json") as gateway:

        @gateway.tool(key="{order_id}")
        def refund(order_id: str, amount: Decimal) -> dict:
            ran.append(order_id)
            return {}

        assert [a.args["order_id"] for a in gateway.recover().started_unknown] == ["cut-off"]
        [waiting] = gateway.actions(disposition="awaiting_approval")
        gateway.approve(waiting.id, by="lead")
        with gateway.run(principal="support:a"):
            for order, amount in (("archived", Decimal("20.50")), ("stored", Decimal(30))):
                receipt = {"receipt": f"r-{order}", "amount": amount, "raw": b"\xff"}
                assert refund(order, amount) == receipt
            with pytest.raises(AlreadyDone):
                refund("erased", Decimal(10))
            with pytest.raises(OutcomeUnknown):
                refund("cut-off", Decimal(40))
            refund("waiting", Decimal(250))
            with pytest.raises(LimitExceeded):
                refund("too much", Decimal("49.51"))
            refund("the rest", Decimal("49.50"))
    assert ran == ["waiting", "the rest"]
