from pathlib import Path

import pytest

from wal_gateway.policy import load_policy
from wal_gateway.policy_tools.check import check
from wal_gateway.policy_tools.test_runner import run_tests

FOLDER = Path(__file__).parents[2] / "starters"
STARTERS = [FOLDER / f"{name}.yaml" for name in ("coding-agent", "support-agent", "read-only")]


@pytest.mark.parametrize("path", STARTERS, ids=lambda path: path.name)
def test_starters_pass_tests_that_reach_every_rule(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = run_tests(load_policy(path))
    assert report.results
    assert [(result.name, result.failure) for result in report.failures] == []
    assert [each.id for each in report.unreached if each.kind == "rule"] == []


@pytest.mark.parametrize("path", STARTERS, ids=lambda path: path.name)
def test_starters_draw_no_warning(path):
    assert [str(problem) for problem in check(load_policy(path))] == []
