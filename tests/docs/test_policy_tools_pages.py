"""The examples in the pages for policy authors run, and print what the pages show."""

import pytest

from docs import test_manual


@pytest.mark.slow
@pytest.mark.parametrize("name", ["docs/approvals.md", "docs/policy-tools.md"])
def test_a_pages_examples_run(name, tmp_path):
    test_manual.test_a_pages_examples_run(name, tmp_path)
