"""Tools as the model providers' own APIs describe them, for frameworks that pass these through."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_PROVIDER_RUNS_IT = "The model's provider runs it. Use a function tool in its place."
# Their calls come back to the program. A tool search finds only other tools' descriptions.
_HARMLESS_TYPE = re.compile(
    r"function|custom|object|tool_search.*|(bash|text_editor|memory|computer)_\d+"
)
_FUNCTION_FIELDS = {"function_declarations", "functionDeclarations", "toolSpec", "cachePoint"}
# Settings that turn a provider's tool on without listing it.
_SWITCHES = {"web_search_options": "web_search", "search_parameters": "web_search"}
_SWITCHES |= {"mcp_servers": "mcp"}


def run_by_provider(name: str) -> tuple[str, str]:
    """For `refuse_unguarded`."""
    return name, _PROVIDER_RUNS_IT


def in_settings(settings: Any) -> Iterator[tuple[str, str]]:
    """The tools that a provider would run, given a request's settings."""
    for key, value in settings.items() if isinstance(settings, Mapping) else ():
        if key in ("extra_body", "model_kwargs"):
            yield from in_settings(value)
        elif key in _SWITCHES and value not in (None, []):
            yield run_by_provider(_SWITCHES[key])
        elif key == "tools" or str(key).endswith(("_native_tools", "_builtin_tools")):
            for tool in value if isinstance(value, list | tuple) else ():
                yield from map(run_by_provider, _names(tool))


def _names(tool: Any) -> list[str]:
    if not isinstance(tool, Mapping):
        return []
    if (kind := tool.get("type")) is None:  # Google and Bedrock name a tool by its field
        is_function = "name" in tool or "title" in tool
        fields = (key for key, value in tool.items() if value is not None)
        return [] if is_function else [key for key in fields if key not in _FUNCTION_FIELDS]
    if kind == "namespace":
        return [name for member in tool.get("tools", ()) for name in _names(member)]
    return [] if _HARMLESS_TYPE.fullmatch(str(kind)) else [str(tool.get("name") or kind)]
