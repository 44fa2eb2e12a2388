"""The fields of a tool's result that `remember:` and `trusts:` name."""

import functools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import attrs

from wal_gateway.policy.globs import GlobIndex, Globs

# Field names, with `[]` for each item of a list and `*` for each field. Empty for the whole result.
Path = tuple[str, ...]

_NAME = r"(\*|[^.\[\]*\s]([^.\[\]*]*[^.\[\]*\s])?)"
PATTERN = rf"^(\.|({_NAME}|\[\])(\.{_NAME}|\[\])*)$"

_CACHED_TOOLS = 4096
_NOTHING: Any = object()
# The members that a tool's result has in MCP, and in FastMCP.
_STRUCTURED = ("structuredContent", "structured_content")
_ENVELOPE = {"content", "isError", "is_error", "_meta", "meta", "resultType", *_STRUCTURED}
# Marks a LangChain message that is recorded whole, beside its text.
_LANGCHAIN = "langgraph.serialized"


def path_of(text: str) -> Path:
    return tuple(re.findall(r"\[\]|[^.\[\]]+", text))


@attrs.frozen
class Success:
    """A call that succeeded, with plain values."""

    # Where the log has it: its action, and the record of its result, or 0 if it has none.
    source: tuple[int, int]
    tool: str
    args: Mapping[str, Any]
    result: Any = _NOTHING


@attrs.frozen
class Fields:
    """What `tools:` says of one tool's results. `remember` is None if rules see none of them."""

    remember: tuple[Path, ...] | None = None
    trusts: tuple[Path, ...] = ()

    def __bool__(self) -> bool:
        return self.remember is not None or bool(self.trusts)

    def remembered(self, success: Success) -> dict[str, Any]:
        """An item of `run.results`."""
        item = {"tool": success.tool, "args": success.args}
        if self.remember and success.result is not _NOTHING:
            kept = _kept(_content(success.result, self.remember), self.remember)
            return item if kept is _NOTHING else {**item, "result": kept}
        return item

    def trusted(self, success: Success) -> set[str]:
        """Each value as the text that `run.trusts` compares."""
        if not self.trusts or success.result is _NOTHING:
            return set()
        content = _content(success.result, self.trusts)
        found = (value for path in self.trusts for value in _at(content, path))
        return {text for value in found if (text := as_text(value)).strip()}


class ResultFields:
    """All the `remember:` and `trusts:` of a policy. Entries for the same tool add up."""

    def __init__(self, entries: Iterable[tuple[tuple[str, ...], Fields]] = ()) -> None:
        # Equal for policies that say the same of results, so that a reload keeps what was indexed.
        self.key = frozenset(entry for entry in entries if entry[1])
        self.has_trusts = any(fields.trusts for _, fields in self.key)
        self._entries = GlobIndex((Globs(globs), fields) for globs, fields in self.key)
        self.of = functools.lru_cache(maxsize=_CACHED_TOOLS)(self._gather)

    def _gather(self, tool: str) -> Fields:
        entries = self._entries.find(tool)
        lists = [each.remember for each in entries if each.remember is not None]
        return Fields(
            tuple(sorted({path for each in lists for path in each})) if lists else None,
            tuple(sorted({path for each in entries for path in each.trusts})),
        )


def _content(result: Any, paths: Sequence[Path]) -> Any:
    """What the tool returned, which MCP wraps and which frameworks turn into JSON text."""
    if isinstance(result, dict) and _LANGCHAIN in result:
        result = result.get("text")
    elif (
        isinstance(result, dict) and result.keys() == {"type", "text"} and result["type"] == "text"
    ):
        result = result if ("text",) in paths else [result]  # one block, as the OpenAI SDK has it
    elif _is_envelope(result):
        structured = result.get(_STRUCTURED[0], result.get(_STRUCTURED[1]))
        if structured is None:
            result = result["content"]
        elif isinstance(structured, dict) and list(structured) == ["result"]:
            # The SDKs put whatever is not an object under this name.
            is_named = any(path[:1] == ("result",) for path in paths)
            return structured if is_named else _parsed(structured["result"], paths)
        else:
            return structured
    is_text = _are_blocks(result) and {block["type"] == "text" for block in result} == {True}
    if not is_text or any(path[:2] in (("[]", "text"), ("[]", "type")) for path in paths):
        return _parsed(result, paths)
    # The SDKs send a list as a block for each item.
    texts = [_parsed(block.get("text"), paths) for block in result]
    is_listed = any(path[:1] == ("[]",) for path in paths) and not isinstance(texts[0], list)
    return texts if len(texts) > 1 or is_listed else texts[0]


def _is_envelope(result: Any) -> bool:
    is_shaped = isinstance(result, dict) and result.keys() <= _ENVELOPE
    return is_shaped and _are_blocks(result.get("content"))


def _are_blocks(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(b, dict) and "type" in b for b in value)


def _parsed(text: Any, paths: Sequence[Path]) -> Any:
    """Only where the policy says that the result has fields, since text may merely look so."""
    if not isinstance(text, str) or not any(paths) or not text.lstrip().startswith(("{", "[")):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _kept(value: Any, paths: Sequence[Path]) -> Any:
    """The value in its own shape, without what no path names."""
    if () in paths:
        return value
    if isinstance(value, list) and (below := [path[1:] for path in paths if path[0] == "[]"]):
        items = (_kept(item, below) for item in value)
        return [None if item is _NOTHING else item for item in items]
    if not isinstance(value, Mapping):
        return _NOTHING
    members = (
        (name, _kept(member, below))
        for name, member in value.items()
        if (below := [path[1:] for path in paths if path[0] in (name, "*")])
    )
    return {name: member for name, member in members if member is not _NOTHING}


def _at(value: Any, path: Path) -> Iterator[Any]:
    if not path:
        yield from value if isinstance(value, list) else [value]
    elif isinstance(value, list) and path[0] == "[]":
        for item in value:
            yield from _at(item, path[1:])
    elif isinstance(value, Mapping) and path[0] != "[]":
        for member in value.values() if path[0] == "*" else [value.get(path[0])]:
            yield from _at(member, path[1:])


def as_text(value: Any) -> str:
    """Empty for what is neither text nor a number."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return value if isinstance(value, str) else ""
    number = Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
    if not number.is_finite() or abs(number.adjusted()) > 400:
        return ""
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text
