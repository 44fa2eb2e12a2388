"""Each framework's example runs, and its page shows only code that is in the example."""

import asyncio
import importlib
import os
import re
import runpy
from unittest import mock

import pytest
from integrations.loops import Model
from support import ROOT

pytestmark = pytest.mark.slow

EXAMPLES = {
    "langchain": ("langchain", "langchain_agent.py"),
    "openai-agents": ("agents", "openai_agent.py"),
    "pydantic-ai": ("pydantic_ai", "pydantic_agent.py"),
    "fastmcp": ("fastmcp", "fastmcp_server.py"),
    "adk": ("google.adk", "adk_agent.py"),
    "claude": ("claude_agent_sdk", "claude_agent.py"),
}


def run_with_claudes_cli(example, folder):
    refunds = [("A-1", 20), ("A-2", 500), ("A-3", 5000)]
    with importlib.import_module("integrations.loops.claude").Provider() as provider:
        provider.play(Model(*[("refund", {"order_id": id, "amount": n}) for id, n in refunds]))
        with mock.patch.dict(os.environ, provider.environment(folder), clear=True):
            asyncio.run(example["main"]())


def check_example(root, page, asked, tmp_path, monkeypatch, capsys):
    package, file = EXAMPLES[page]
    pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(root / "examples" / file))
    with example["gateway"] as gateway:
        if page == "claude":
            run_with_claudes_cli(example, tmp_path)
        assert [action.outcome for action in gateway.actions()] == ["succeeded", "succeeded", None]
    lines = capsys.readouterr().out.splitlines()
    questions = [line for line in lines if line.startswith("Approving")]
    assert [re.search(r"A-\d", line)[0] for line in questions] == asked
    lines = [line for line in lines if line not in questions]
    assert "denied" in lines.pop()
    assert lines == ["Refunded 20 on order A-1.", "Refunded 500 on order A-2."]


@pytest.mark.parametrize("page", EXAMPLES)
def test_an_example_allows_approves_and_denies(page, tmp_path, monkeypatch, capsys):
    check_example(ROOT, page, ["A-2"], tmp_path, monkeypatch, capsys)


@pytest.mark.parametrize("page", EXAMPLES)
def test_a_pages_code_is_the_examples(page):
    def unindented(text):
        return re.sub(r"(?m)^ +", "", text).strip()

    example = unindented((ROOT / "examples" / EXAMPLES[page][1]).read_text())
    text = (ROOT / "docs" / "integrations" / f"{page}.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    parts = [unindented(part) for block in blocks for part in block.split("\n\n")]
    assert parts and [part for part in parts if part not in example] == []
