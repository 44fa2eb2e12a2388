"""Calls that rules would read in one way and a server might read in another."""

import re
from collections.abc import Iterator
from typing import Any

from wal_gateway.gateway.names import checked_name
from wal_gateway.proxy import jsonrpc
from wal_gateway.proxy.jsonrpc import Json

CALL_ID = "wal-gateway/call-id"

_PARAMS = ("name", "arguments", "_meta", "task", "inputResponses", "requestState")
_MAX_EXACT_INTEGER = 2**53 - 1
_SURROGATE = re.compile("[\ud800-\udfff]")
_JSON_TEXT = re.compile(r"\s*(?:[\[{]|null\s*$)")


def check_request(request: Json) -> None:
    """Refuse a `tools/call` that does not have the protocol's shape."""
    if not jsonrpc.is_id(request.get("id")) or "result" in request or "error" in request:
        why = "a tools/call needs a string or an integer as its id, and has no result or error."
        raise jsonrpc.InvalidMessage(jsonrpc.INVALID_REQUEST, why, request)
    if problem := _in_params(request.get("params")):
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


def in_arguments(arguments: Json, types: Json) -> str | None:
    """What is ambiguous, if anything. `types` is what `argument_types` made of the schema."""
    for level in jsonrpc.levels(arguments):
        for value in level:
            if problem := _in_value(value):
                return problem
    undeclared = [name for name in arguments if name not in types]
    if len(undeclared) > 1 and len(set(map(jsonrpc.loosely, undeclared))) < len(undeclared):
        return "two of its arguments have names that differ only in case or punctuation."
    return _against_schema(arguments, [{"properties": types}])


def _in_value(value: Any) -> str | None:
    if isinstance(value, jsonrpc.Rounded) or (
        type(value) is int and abs(value) > _MAX_EXACT_INTEGER
    ):
        return "it has a number with more digits than every server keeps. Send it as a string."
    texts = value if isinstance(value, dict) else [value] if isinstance(value, str) else ()
    if any(not text.isascii() and _SURROGATE.search(text) for text in texts):
        return "it has a string with half of a surrogate pair."
    return None


def _against_schema(value: Any, schemas: list[Json]) -> str | None:
    choices = [choice for schema in schemas for choice in _choices(schema)]
    if not choices:
        return None
    parts: Iterator[tuple[Any, list[Json]]] = iter(())
    if isinstance(value, str):
        if _JSON_TEXT.match(value) and not any(map(_takes_text, choices)):
            return "it has JSON inside a string where the tool wants the value itself."
    elif isinstance(value, list):
        items = [choice["items"] for choice in choices if "items" in choice]
        parts = ((item, items) for item in value)
    elif isinstance(value, dict):
        declared = {name for choice in choices for name in choice.get("properties", ())}
        if problem := jsonrpc.misspelling(value, declared):
            return problem
        parts = ((member, _member_schemas(name, choices)) for name, member in value.items())
    return next(filter(None, (_against_schema(*part) for part in parts)), None)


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
