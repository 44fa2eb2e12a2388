import pytest
from support import cli, cli_json


@pytest.mark.extended
def test_the_bank_pays_each_order_once_only_with_the_gateway(tmp_path):
    ledgers = cli_json("demo", "--log", tmp_path / "wal")
    assert ledgers["with_gateway"] == ["A-1", "B-2", "C-3", "G-7", "H-8"]
    assert ledgers["without_gateway"] == ["A-1", *sorted(["B-2", "C-3", "G-7", "H-8"] * 2)]

    log = ("--log", tmp_path / "wal")
    stories = [cli_json("show", each["id"], *log) for each in cli_json("log", *log)[-2:]]
    holds = [[r["hold"] for r in story["records"] if "hold" in r] for story in stories]
    assert holds == [["unknown_reworded"], ["unknown"]]
    assert [story["outcome"] for story in stories] == ["succeeded", "succeeded"]
    cli("status", *log)
