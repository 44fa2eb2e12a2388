"""The pages whose commands need a log that has a history, or PostgreSQL."""

from docs.pages import page, run_on_log, run_on_postgres
from sample_log import export_of


def test_the_manual_of_retention_works(sealed, log, command):
    said = run_on_log(page("retention.md"), log, command)
    for line in (
        "Would erase 3 payloads.\nKept: 7 payloads of runs that are held.\nErased 3 payloads.",
        "Archived the records 1 to 32",
        "on the run ticket-anna.",
        "Every index matches",
    ):
        assert line in said
    assert not log.sql("SELECT 1 FROM records WHERE action_id = 22")
    assert (log.folder / "log.jsonl").read_bytes().startswith(export_of(sealed.lines))


def test_the_manual_of_evidence_works(log, command):
    assert "Not proved: that nothing was left out" in run_on_log(page("evidence.md"), log, command)


def test_the_manual_of_postgresql_works(postgres, tmp_path, monkeypatch):
    run_on_postgres(page("postgres.md"), tmp_path, postgres, monkeypatch)
