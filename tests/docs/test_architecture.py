import re

from support import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()


def test_it_follows_a_call_through_at_most_12_files():
    steps = PAGE.partition("## One call")[2].partition("\nWith the log service")[0]
    assert 0 < len(set(re.findall(r"[\w/]+\.py", steps))) <= 12
