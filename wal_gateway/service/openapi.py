"""The OpenAPI document, made from the types of each request and each answer."""

import collections.abc
import types
import typing
from collections.abc import Mapping
from typing import Any

import attrs

from wal_gateway.authority import messages as m
from wal_gateway.client import wire
from wal_gateway.observe.event import Event
from wal_gateway.queries.serialization import json_name
from wal_gateway.service.operations import Operation

Json = dict[str, Any]

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_REFUSALS = {
    "400": "The request is malformed.",
    "401": "The token is missing, altered, expired or revoked.",
    "403": "The token does not allow this.",
    "409": "The log's state does not allow this.",
    "413": "The body is too large.",
    "429": "The token's rate is spent. Send the same request again.",
    "503": "The log is unavailable or busy. Send the same request again.",
}
_ERROR = {
    "type": "object",
    "required": ["type", "message"],
    "properties": {
        **{name: {"type": "string"} for name in ("type", "message", "rule", "error_type")},
        "action_id": {"type": "integer"},
    },
}
_ERROR_REF = {"$ref": "#/components/schemas/Error"}
_FAILURE = {"type": "object", "required": ["error"], "properties": {"error": _ERROR_REF}}


def is_tagged(operation: Operation) -> bool:
    """Whether its answers are of several kinds, told apart by their member `answer`."""
    return m.Permit in typing.get_args(operation.answer)


def document(operations: Mapping[str, Operation]) -> Json:
    named: Json = {"Error": _ERROR}
    paths = {
        wire.PREFIX + name: {"post": _post(name, each, named)} for name, each in operations.items()
    }
    stream = _get(
        "Events as they are recorded. Resumes after `Last-Event-ID`, or else `after`. "
        "Roles: observer, operator.",
        "text/event-stream",
    )
    stream["get"]["parameters"] = [
        {"name": "after", "in": "query", "schema": {"type": "integer", "minimum": 0}},
        {"name": "show_names", "in": "query", "schema": {"type": "boolean"}},
    ]
    return {
        "openapi": "3.1.0",
        "info": {"title": "wal_gateway log service", "version": "1"},
        "security": [{"token": []}],
        "paths": {
            **paths,
            "/v1/events/stream": stream,
            "/metrics": _get("Metrics for Prometheus. Roles: observer, operator.", "text/plain"),
            "/healthz": _get("200 while the process answers.", security=[]),
            "/readyz": _get("200 while calls can be admitted, and otherwise 503.", security=[]),
        },
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": named,
        },
    }


def _get(summary: str, media_type: str = "application/json", **more: Any) -> Json:
    answer = {"description": "The answer.", "content": {media_type: {}}}
    return {"get": {"summary": summary, "responses": {"200": answer}, **more}}


def _post(name: str, operation: Operation, named: Json) -> Json:
    responses = {status: _content(_FAILURE, description=why) for status, why in _REFUSALS.items()}
    if operation.answer is type(None):
        answer = {"type": "object", "maxProperties": 0}
    elif not is_tagged(operation):
        answer = _schema(operation.answer, named)
    else:
        answer = _tagged(m.Permit)
        others = [
            _tagged(kind) for kind in typing.get_args(operation.answer) if kind is not m.Permit
        ]
        responses["409"] = _content({"anyOf": [*others, _FAILURE]}, description="No permit.")
    request = _schema(operation.request) | {"additionalProperties": False}
    return {
        "operationId": name,
        "description": f"{operation.summary}\n\nRoles: {', '.join(operation.roles)}.",
        "x-roles": list(operation.roles),
        "requestBody": _content(request, required=True),
        "responses": {"200": _content(answer, description="The answer."), **responses},
    }


def _content(schema: Json, **more: Any) -> Json:
    return {"content": {"application/json": {"schema": schema}}, **more}


def _tagged(kind: type) -> Json:
    names = {kind: name for name, kind in wire.ANSWERS.items()} | {m.Refusal: "refusal"}
    shape: Json = {"type": "object", "required": [], "properties": {}}
    if kind is not type(None):
        shape = _FAILURE if kind is m.Refusal else _schema(kind)
    properties = {"answer": {"const": names.get(kind, "nothing")}, **shape["properties"]}
    return {**shape, "required": ["answer", *shape["required"]], "properties": properties}


def _schema(hint: Any, named: Json | None = None) -> Json:
    """Given `named`, each class is put there and referred to. Otherwise it is written in place."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return {}
    if origin is typing.Annotated:  # JSON in the shape of the class that is named
        return _schema(arguments[1], named)
    if hint in _SCALARS:
        return {"type": _SCALARS[hint]}
    if hint is bytes:
        return {"type": "string", "contentEncoding": "base64"}
    if hint is m.Value:
        return {"type": "object", "required": ["value"], "properties": {"value": {}}}
    if origin is typing.Literal:
        return {"enum": list(arguments)}
    members = [_schema(each, named) for each in arguments if each is not ...]
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": members}
    if origin is tuple and ... not in arguments:
        return {"type": "array", "prefixItems": members, "minItems": len(members), "items": False}
    if origin in (list, tuple, collections.abc.Sequence):
        return {"type": "array", "items": members[0]}
    if origin in (dict, collections.abc.Mapping):
        return {"type": "object", "additionalProperties": members[1]}
    if not attrs.has(hint):
        raise TypeError(f"{hint} has no JSON Schema.")
    if named is None:
        return _object(hint, None)
    name = f"{hint.__module__.rpartition('.')[2]}.{hint.__name__}"
    if name not in named:
        named[name] = {}  # a class may refer to itself
        named[name] = _object(hint, named)
    return {"$ref": f"#/components/schemas/{name}"}


def _object(kind: type, named: Json | None) -> Json:
    fields = attrs.fields_dict(attrs.resolve_types(kind))
    if kind is Event:  # its extensions stand beside its other members
        del fields["extensions"]
    return {
        "type": "object",
        "required": [json_name(f) for f in fields.values() if f.default is attrs.NOTHING],
        "properties": {json_name(f): _schema(f.type, named) | _default(f) for f in fields.values()},
    }


def _default(field: "attrs.Attribute[Any]") -> Json:
    return {"default": field.default} if type(field.default) in _SCALARS else {}
