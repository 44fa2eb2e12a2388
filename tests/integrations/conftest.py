import importlib

import pytest
from services import ServedSite
from sites import Site

FRAMEWORKS = {
    "langchain": ("langchain", "langgraph.checkpoint.sqlite"),
    "openai_agents": ("agents",),
    "pydantic_ai": ("pydantic_ai",),
    "fastmcp": ("fastmcp",),
    "claude": ("claude_agent_sdk",),
}


@pytest.fixture
def site(request, tmp_path):
    site = (ServedSite if getattr(request, "param", None) == "served" else Site)(tmp_path)
    yield site
    site.close()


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
