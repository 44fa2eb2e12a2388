"""JSON-RPC lines. One from the client is taken only if every parser would read it alike."""

import codecs
import decimal
import json
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import attrs

Json = dict[str, Any]
Id = str | int

MAX_MESSAGE_BYTES = 64 * 2**20
MAX_DEPTH = 100

PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32602, -32603
CALL, LIST_TOOLS = "tools/call", "tools/list"
READ_RESOURCE, GET_PROMPT = "resources/read", "prompts/get"
# The requests whose answers the log must have before the client does.
RECORDED = (CALL, LIST_TOOLS, READ_RESOURCE, GET_PROMPT)
CANCELLED = "notifications/cancelled"
# In 2026-07-28 there is no handshake, and each request has these keys in its `_meta`.
PROTOCOL_META = "io.modelcontextprotocol/"

_ENVELOPE = ("jsonrpc", "id", "method", "params", "result", "error")
_NOT_IN_A_NAME = re.compile(r"\0.*|[\W_]", re.DOTALL)
_UNICODE_LINE_ENDS = {end.encode(): b"\\u%04x" % ord(end) for end in "\x85\u2028\u2029"}


@attrs.frozen
class Message:
    """`line` is what goes on the wire, without its line end."""

    body: Any
    line: bytes

    @classmethod
    def of(cls, body: Any) -> "Message":
        return cls(body, encode(body))

    @property
    def members(self) -> list[Any]:
        return self.body if isinstance(self.body, list) else [self.body]


class InvalidMessage(Exception):
    """A client's line that goes no further. `body` is as much as could be read of it."""

    def __init__(self, code: int, why: str, body: Any = None) -> None:
        super().__init__(f"wal-gateway did not forward the message: {why}")
        self.code, self.body = code, body

    def reply(self) -> Json | list[Json]:
        members = self.body if isinstance(self.body, list) else [self.body]
        errors = [error(id, self.code, str(self)) for id in request_ids(members)]
        if not errors:
            return error(None, self.code, str(self))
        return errors if isinstance(self.body, list) else errors[0]


class Rounded(float):
    """A number that was written with more digits than a double holds."""


def encode(body: Any) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


def load(line: bytes) -> Any:
    """A server's message, or None if it cannot be read."""
    try:
        return json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def error(id: Id | None, code: int, message: str) -> Json:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}


def response(id: Id, result: Json) -> Json:
    return {"jsonrpc": "2.0", "id": id, "result": result}


def is_id(value: object) -> bool:
    return type(value) in (str, int)


def request_ids(members: Iterable[Any]) -> list[Id]:
    return [each["id"] for each in members if dig(each, "method") and is_id(each.get("id"))]


def dig(value: Any, *path: str) -> Any:
    """The member at that path, or None."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def stateless_version(params: Any) -> Any:
    return dig(params, "_meta", PROTOCOL_META + "protocolVersion")


def loosely(name: str) -> str:
    """What is left of a name to a parser that ignores case and separators, or stops at a NUL."""
    # Upper first, so that the dotless i meets the plain one.
    return _NOT_IN_A_NAME.sub("", unicodedata.normalize("NFKC", name).upper().casefold())


def misspelling(given: Iterable[str], known: Collection[str]) -> str | None:
    """Why one of the given names could be taken for a known one that it is not."""
    strangers = [name for name in given if name not in known]
    if "__proto__" in strangers:
        return "JavaScript could take the members of '__proto__' for the object's own."
    meanings = {loosely(name): name for name in known} if strangers else {}
    for name in strangers:
        if (meant := meanings.get(loosely(name))) is not None:
            return f"{name[:100]!r} could be taken for {meant!r}. Spell it exactly so."
    return None


def levels(value: Any) -> Iterator[list[Any]]:
    """The value, then its members, then theirs."""
    level = [value]
    while level:
        yield level
        level = [
            member
            for each in level
            if isinstance(each, dict | list)
            for member in (each.values() if isinstance(each, dict) else each)
        ]


def parse(line: bytes) -> Message:
    if len(line) > MAX_MESSAGE_BYTES:
        raise InvalidMessage(INVALID_REQUEST, f"it is over {MAX_MESSAGE_BYTES // 2**20} MiB long.")
    line = line.removeprefix(codecs.BOM_UTF8)
    message = Message(_Reader().read(line), _unsplittable(line))
    if problem := _problem(message):
        raise InvalidMessage(INVALID_REQUEST, problem, message.body)
    return message


def parse_text(text: str) -> Any:
    """JSON that is inside a string, read as strictly as a message is."""
    return _Reader().read(text.encode(errors="surrogatepass"))


def _unsplittable(line: bytes) -> bytes:
    """The same JSON, with nothing in it that any reader takes for the end of a line."""
    if not line.isascii():
        for end, escape in _UNICODE_LINE_ENDS.items():
            line = line.replace(end, escape)
    return line.strip().replace(b"\r", b" ")


def _problem(message: Message) -> str | None:
    if message.line.count(b"[") + message.line.count(b"{") >= MAX_DEPTH and any(
        depth > MAX_DEPTH for depth, _ in enumerate(levels(message.body))
    ):
        return f"it nests more than {MAX_DEPTH} levels deep."
    for member in message.members or [None]:
        if not isinstance(member, dict):
            return "a message is a JSON object."
        if problem := misspelling(member, _ENVELOPE):
            return problem
        method = member.get("method", "")
        if not isinstance(method, str):
            return "its method must be a string."
        if problem := misspelling([method], RECORDED):
            return problem
        if method in RECORDED and member is not message.body:
            return f"a {method} cannot be part of a batch. Send it alone."
    return None


class _Reader:
    """Reads on past a flaw, so that the error can go out under the request's own id."""

    def __init__(self) -> None:
        self._flaw: str | None = None

    def read(self, line: bytes) -> Any:
        try:
            text = line.decode()
        except UnicodeDecodeError:
            text, self._flaw = line.decode(errors="replace"), "it is not UTF-8."
        try:
            body = json.loads(
                text,
                object_pairs_hook=self._object,
                parse_float=self._float,
                parse_constant=self._float,
            )
        except RecursionError:
            why = f"it nests more than {MAX_DEPTH} levels deep."
            raise InvalidMessage(INVALID_REQUEST, why) from None
        except (ValueError, decimal.InvalidOperation) as failure:
            raise InvalidMessage(PARSE_ERROR, f"it is not one line of JSON ({failure}).") from None
        if self._flaw:
            raise InvalidMessage(PARSE_ERROR, self._flaw, body)
        return body

    def _object(self, pairs: list[tuple[str, Any]]) -> Json:
        members = dict(pairs)
        if len(members) < len(pairs):
            self._flaw = "an object in it has the same key twice."
        return members

    def _float(self, text: str) -> float:
        number = float(text)
        if not math.isfinite(number):
            self._flaw = "it holds NaN, an infinity or a number too large for a double."
        elif text != repr(number):
            # Programs print a double in its shortest form, or with 17 digits.
            spellings = (decimal.Decimal(repr(number)), decimal.Decimal(f"{number:.17g}"))
            if decimal.Decimal(text) not in spellings:
                return Rounded(number)
        return number


def envelope(params: Json) -> Json:
    """What a request of the proxy's own must carry to be in the same protocol as this one."""
    meta = params.get("_meta") or {}
    kept = {key: meta[key] for key in meta if key.startswith(PROTOCOL_META)}
    return {"_meta": kept} if stateless_version(params) else {}
