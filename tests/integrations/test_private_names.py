"""An adapter is refused at set-up if its framework lacks a private name that it relies on."""

import ast
import importlib
import sys
from pathlib import Path

import pytest

import wal_gateway
from wal_gateway.integrations.extras import needs_extra

ROOT = Path(wal_gateway.__file__).parent
ADAPTERS = ("claude", "fastmcp", "langchain", "openai_agents", "pydantic_ai")


def nodes(folder):
    return [node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]


def private_attributes(folder):
    """Those read from anything but `self`, by a dot or by `getattr` and `hasattr`."""
    names = set()
    for node in nodes(folder):
        match node:
            case ast.Attribute(value=ast.Name(id="self")):
                pass
            case (
                ast.Attribute(attr=name)
                | ast.Call(
                    func=ast.Name(id="getattr" | "hasattr"), args=[_, ast.Constant(value=name), *_]
                )
            ):
                names.add(name)
    return {name for name in names if name.startswith("_") and not name.startswith("__")}


def names_of_ours(folder):
    names = set()
    for node in nodes(folder):
        match node:
            case (
                ast.Attribute(attr=name, ctx=ast.Store())
                | ast.AnnAssign(target=ast.Name(id=name))
                | ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
            ):
                names.add(name)
    return names


def test_the_plugin_for_adk_uses_no_private_name():
    folder = ROOT / "integrations" / "adk"
    imported = [node.module for node in nodes(folder) if isinstance(node, ast.ImportFrom)]
    assert "google.adk.plugins" in imported and not [name for name in imported if "._" in name]
    assert private_attributes(folder) <= names_of_ours(folder)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_every_private_attribute_of_a_framework_is_checked(adapter):
    module = importlib.import_module(f"wal_gateway.integrations.{adapter}")
    checked = " ".join(getattr(module, "_PRIVATE_NAMES", {}).values()).split()
    folder = ROOT / "integrations" / adapter
    assert private_attributes(folder) - names_of_ours(folder.parent) <= set(checked)


@pytest.mark.parametrize(
    ("adapter", "module", "owner", "name"),
    [
        ("fastmcp", "fastmcp.server.server", None, "_message_version"),
        ("langchain", "langgraph.types", "Command", "_update_as_tuples"),
        ("openai_agents", "agents.tool", None, "_DEFAULT_FAILURE_HANDLED_ATTR"),
        ("pydantic_ai", "pydantic_ai", "RunContext", "_live_output_submitter"),
        ("claude", "claude_agent_sdk._internal.query", None, "Query"),
    ],
)
def test_a_framework_that_lacks_one_is_refused_by_name(monkeypatch, adapter, module, owner, name):
    package = f"wal_gateway.integrations.{adapter}"
    importlib.import_module(package)
    for loaded in [each for each in sys.modules if each.startswith(package)]:
        monkeypatch.delitem(sys.modules, loaded)
    framework = importlib.import_module(module)
    monkeypatch.delattr(getattr(framework, owner) if owner else framework, name)
    before = set(sys.modules)
    try:
        with pytest.raises(ImportError, match=f"version that it knows .*{name}.*pip install"):
            importlib.import_module(package)
    finally:
        for loaded in set(sys.modules) - before:
            del sys.modules[loaded]


@pytest.mark.parametrize("owner", ["json:Gone", "json.gone", "gone:Gone"])
def test_so_is_one_that_lacks_the_class_or_the_module(owner):
    with pytest.raises(ImportError, match=r"(?i)gone.*wal-gateway\[some\]"):
        needs_extra("some", {owner: "_name"}).__enter__()
