"""What a server's answer means for the log, and the answers that the proxy gives in its place."""

from typing import Any

from wal_gateway.errors import AlreadyDone, GatewayError
from wal_gateway.gateway.admitted import PAUSED, ErrorResult
from wal_gateway.gateway.invoke import Completion
from wal_gateway.integrations.model_messages import for_model, text_of
from wal_gateway.proxy import jsonrpc
from wal_gateway.proxy.jsonrpc import Json
from wal_gateway.proxy.peers import ProxiedCall, Unanswered

ACTION_ID = "wal-gateway/action-id"
ERROR = "wal-gateway/error"

_URL_ELICITATION_REQUIRED = -32042
# The SDKs' codes for a connection that closed and a request that timed out, further on.
_LOST_CODES = (-32000, -32001)


def completion_of(answer: Json) -> Completion:
    """What to record for a response to `tools/call`."""
    result, error = answer.get("result"), answer.get("error")
    if error is not None and result is None:
        code, text = jsonrpc.dig(error, "code"), jsonrpc.encode(error).decode()
        if code == _URL_ELICITATION_REQUIRED:
            return PAUSED
        return Completion(error=Unanswered(text) if code in _LOST_CODES else ErrorResult(text))
    if error is None and isinstance(result, dict):
        kind = result.get("resultType", "complete")
        if kind == "input_required":
            return PAUSED
        if kind == "complete" and result.get("isError"):
            return Completion(error=ErrorResult(jsonrpc.encode(result).decode()))
        if kind == "complete":
            return Completion(result)
    return Completion(error=Unanswered("The server's answer was not a tool's result."))


def replay(proxied: ProxiedCall, recorded: Any) -> Json:
    """A recorded result, in the shape of this request's protocol."""
    if "task" in proxied.params or not isinstance(jsonrpc.dig(recorded, "content"), list):
        # A task is expected, or an operator gave the result in a form of their own.
        text = "This call has already taken effect, so it was not made again. Carry on without it."
        return refusal(proxied, AlreadyDone(text, result=recorded))
    return _complete(proxied, recorded)


def refusal(proxied: ProxiedCall, error: GatewayError) -> Json:
    """A tool error, which the model gets to read."""
    earlier = error.result if isinstance(error, AlreadyDone) else None
    text = for_model(error, text_of(earlier) or earlier)
    details: Json = {ERROR: _public_name(error)}
    if error.action_id is not None:
        details[ACTION_ID] = error.action_id
    if "task" in proxied.params:  # its client would take nothing else in place of a task
        reply = jsonrpc.error(proxied.id, jsonrpc.INTERNAL_ERROR, text)
        reply["error"]["data"] = details
        return reply
    content = [{"type": "text", "text": text}]
    return _complete(proxied, {"content": content, "isError": True, "_meta": details})


def _public_name(error: GatewayError) -> str:
    bases = type(error).__mro__
    return next(base.__name__ for base in bases if base.__module__ == GatewayError.__module__)


def _complete(proxied: ProxiedCall, result: Json) -> Json:
    result = {**result, "resultType": "complete"}
    if not jsonrpc.stateless_version(proxied.params):
        del result["resultType"]
        if not isinstance(result.get("structuredContent", {}), dict):
            del result["structuredContent"]
    return jsonrpc.response(proxied.id, result)
