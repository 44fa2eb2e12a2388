import re
from pathlib import Path

import pytest

_, *SECTIONS = re.split(r"\n\[(\w+)\]\n", Path(__file__).with_name("lines.txt").read_text("utf-8"))
LINES = [
    (verdict, line.replace("⏎", "\n"))
    for verdict, lines in zip(SECTIONS[::2], SECTIONS[1::2], strict=True)
    for line in lines.splitlines()
]


@pytest.mark.needs("git")
@pytest.mark.parametrize(("verdict", "line"), LINES)
def test_the_coding_starter_decides_a_line(unchanged_project, verdict, line):
    decision = unchanged_project.run(line)
    assert decision.verdict == verdict, decision.message
