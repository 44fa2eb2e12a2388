import re
from pathlib import Path

import pytest

from wal_gateway.policy import load_policy
from wal_gateway.policy_tools.test_runner import run_tests

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("matchers.md", "shell.md"))
EXAMPLES = re.findall(r"^```yaml\n(.*?)^```$", MANUAL, re.DOTALL | re.MULTILINE)


def test_no_example_is_overlooked():
    assert len(EXAMPLES) == MANUAL.count("```yaml") > 0


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda text: re.search(r"id: (.*)", text)[1])
def test_an_example_passes_its_own_tests(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("policy.yaml").write_text(example, encoding="utf-8")
    report = run_tests(load_policy("policy.yaml"))
    assert report.results
    assert [(result.name, result.failure) for result in report.failures] == []
    assert report.unreached == ()
