"""Calls that rules would read in one way and a server might read in another."""

import re
from collections.abc import Callable
from typing import Any

from wal_gateway.gateway.names import checked_name
from wal_gateway.proxy import jsonrpc
from wal_gateway.proxy.jsonrpc import Json

CALL_ID = "wal-gateway/call-id"

_PARAMS = ("name", "arguments", "_meta", "task", "inputResponses", "requestState")
_MAX_EXACT_INTEGER = 2**53 - 1
_SURROGATE = re.compile("[\ud800-\udfff]")
_JSON_TEXT = re.compile(r"\s*(?:[\[{]|null\s*$)")
_KINDS = {"[": "array", "{": "object", "n": "null"}


class Ambiguous(Exception):
    """Its text goes on from "The tool did not run:"."""


def check_request(request: Json) -> None:
    """Refuse a request that the proxy must record, if it does not have the protocol's shape."""
    method, params = request["method"], request.get("params")
    if not jsonrpc.is_id(request.get("id")) or "result" in request or "error" in request:
        why = f"a {method} needs a string or an integer as its id, and has no result or error."
        raise jsonrpc.InvalidMessage(jsonrpc.INVALID_REQUEST, why, request)
    is_checked = method == jsonrpc.CALL or not isinstance(params, dict | None)
    if is_checked and (problem := _in_params(params)):
        raise jsonrpc.InvalidMessage(jsonrpc.INVALID_PARAMS, problem, request)


def _in_params(params: Any) -> str | None:
    if not isinstance(params, dict):
        return "its params must be an object."
    if problem := jsonrpc.misspelling(params, _PARAMS):
        return problem
    for name in ("arguments", "_meta"):
        if not isinstance(params.get(name), dict | None):
            return f"its {name} must be an object."
    try:
        checked_name(params.get("name"), "the tool's name")
        if (call_id := jsonrpc.dig(params, "_meta", CALL_ID)) is not None:
            checked_name(call_id, CALL_ID)
    except (TypeError, ValueError) as error:
        return str(error)
    return None


def unambiguous(arguments: Json, types: Json, is_exact: Callable[[], bool]) -> Any:
    """The arguments to decide and forward. `types` is what `argument_types` made of the schema."""
    undeclared = [name for name in arguments if name not in types]
    if len(undeclared) > 1 and len(set(map(jsonrpc.loosely, undeclared))) < len(undeclared):
        raise Ambiguous("two of its arguments have names that differ only in case or punctuation.")
    decoded, has_long_integer = _by_schema(arguments, [{"properties": types}], 0), False
    for depth, level in enumerate(jsonrpc.levels(decoded)):
        if depth > jsonrpc.MAX_DEPTH:
            raise Ambiguous(f"it nests more than {jsonrpc.MAX_DEPTH} levels deep.")
        for value in level:
            _check_value(value)
            has_long_integer |= type(value) is int and abs(value) > _MAX_EXACT_INTEGER
    if has_long_integer and not is_exact():
        raise Ambiguous(
            "it has an integer with more digits than a JavaScript server keeps, so the server "
            "might round it. Send it as a string if the tool takes one. Otherwise tell your user "
            "that the policy needs `integers: exact` for this tool, if its server keeps them all."
        )
    return decoded


def _check_value(value: Any) -> None:
    if isinstance(value, jsonrpc.Rounded):
        raise Ambiguous(
            "it has a number with more digits than every server keeps. Send it as a string."
        )
    texts = value if isinstance(value, dict) else [value] if isinstance(value, str) else ()
    if any(not text.isascii() and _SURROGATE.search(text) for text in texts):
        raise Ambiguous("it has a string with half of a surrogate pair.")


def _by_schema(value: Any, schemas: list[Json], depth: int) -> Any:
    choices = [choice for schema in schemas for choice in _choices(schema)]
    if not choices:
        return value
    if isinstance(value, str) and _JSON_TEXT.match(value):
        value = _decoded(value, choices, is_argument=depth == 1)
    if isinstance(value, list):
        items = [choice["items"] for choice in choices if "items" in choice]
        return [_by_schema(item, items, depth + 1) for item in value]
    if isinstance(value, dict):
        declared = {name for choice in choices for name in choice.get("properties", ())}
        if problem := jsonrpc.misspelling(value, declared):
            raise Ambiguous(problem)
        return {
            name: _by_schema(member, _member_schemas(name, choices), depth + 1)
            for name, member in value.items()
        }
    return value


def _decoded(text: str, choices: list[Json], *, is_argument: bool) -> Any:
    """Servers decode an argument that could be text or a list, so rules must see the list too."""
    kind = _KINDS[text.lstrip()[0]]
    takes_text = any(map(_takes_text, choices))
    takes_value = any(kind in choice.get("type", ()) for choice in choices)
    if takes_text and not (takes_value and is_argument and kind != "null"):
        return text
    if takes_value:
        try:
            return jsonrpc.parse_text(text)
        except jsonrpc.InvalidMessage:
            if takes_text and jsonrpc.load(text.encode(errors="replace")) is None:
                return text
    raise Ambiguous(
        "it has JSON inside a string that is malformed, or not of the type that the tool wants. "
        "Send the value itself."
    )


def _choices(schema: Json) -> list[Json]:
    if "anyOf" not in schema:
        return [schema]
    return [inner for choice in schema["anyOf"] for inner in _choices(choice)]


def _takes_text(schema: Json) -> bool:
    return "string" in schema.get("type", "string")


def _member_schemas(name: str, choices: list[Json]) -> list[Json]:
    found = (
        choice.get("properties", {}).get(name, choice.get("additionalProperties"))
        for choice in choices
    )
    return [schema for schema in found if schema]
