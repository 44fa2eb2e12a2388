import importlib

import pytest

FRAMEWORKS = {
    "langchain": ("langchain", "langgraph.checkpoint.sqlite"),
    "openai_agents": ("agents",),
    "pydantic_ai": ("pydantic_ai",),
    "fastmcp": ("fastmcp",),
    "adk": ("google.adk",),
    "claude": ("claude_agent_sdk",),
}


@pytest.fixture
def kind(request):
    """A class of `loops`, by its name. Only then is its framework imported."""
    module, name = request.param.split(".")
    for package in FRAMEWORKS[module]:
        pytest.importorskip(package)
    return getattr(importlib.import_module(f"integrations.loops.{module}"), name)


@pytest.fixture
def charge(site):
    def charge(order: str, amount: int) -> str:
        """Charge a card."""
        site.ledger.add(order, amount)
        return f"Receipt for {order}"

    return charge
