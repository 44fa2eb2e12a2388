"""The messages between a program and its CLI, which tell what hooks do not.

The prompt hook gets a user's words, a subagent's report and a prompt that the model scheduled in
the same form, and no hook follows an interrupt. The SDK has no public way to see a connection from
its options, so `listen` wraps the constructor of its `Query`. Unguarded sessions are left alone.
"""

import collections
import contextlib
import functools
import json
import logging
from collections.abc import AsyncIterator
from typing import Any, Protocol

from claude_agent_sdk._internal.query import Query

from wal_gateway.errors import GatewayError, UnguardedTools
from wal_gateway.integrations.claude_cli.tools import Input

# A prompt that waits behind more than this many is not trusted.
MAX_WAITING_PROMPTS = 1000

_PROTOCOL = ("control_request", "control_response", "control_cancel_request", "keep_alive")
# The CLI runs its own commands with no hook. These act only on the conversation.
_HARMLESS_COMMANDS = ("clear", "compact", "context", "effort", "model", "usage")

_log = logging.getLogger("wal_gateway")


class Listener(Protocol):
    def may_run(self, name: str) -> bool:
        """Whether the caller has named it as unguarded."""

    async def on_result(self, session: str) -> None: ...
    async def on_task_end(self, notice: Input) -> None: ...
    def on_close(self, session: str) -> None: ...


class Connection:
    def __init__(self, transport: Any, listener: Listener) -> None:
        self._listener = listener
        self._write, self._read = transport.write, transport.read_messages
        transport.write, transport.read_messages = self.write, self.read_messages
        self._waiting: collections.deque[str] = collections.deque(maxlen=MAX_WAITING_PROMPTS)
        self._sessions: set[str] = set()
        # The slash commands that may run, by each of their names.
        self._commands: set[str] = set()

    def users_words(self, prompt: str) -> list[str]:
        """The program's messages that make up the whole prompt. The CLI may join several."""
        rest, found = prompt.strip(), []
        for text in [rest] if rest in self._waiting else self._waiting:
            if rest == text or rest.startswith(f"{text}\n"):
                rest = rest.removeprefix(text).lstrip()
                found.append(text)
        if rest:
            return []
        for text in found:
            self._waiting.remove(text)
        return found

    async def write(self, data: str) -> None:
        message = json.loads(data)
        kind = message.get("type")
        if kind == "user":
            texts = _texts_of(message)
            text = "\n".join(texts).strip()
            if any(map(self._is_unguarded_command, texts)):
                data = json.dumps({**message, "client_composed": True}) + "\n"  # as plain text
            if text and _is_from_a_person(message):
                self._waiting.append(text)
        elif kind not in _PROTOCOL and not self._listener.may_run(str(kind)):
            raise UnguardedTools(
                f"The gateway cannot see, record or stop what a message of type {kind!r} does, so "
                f"it was not sent. To send it all the same, pass unguarded={[kind]!r}."
            )
        await self._write(data)

    def _is_unguarded_command(self, text: str) -> bool:
        word = "".join(text.split(maxsplit=1)[:1])
        if not word.startswith("/") or word[1:] in self._commands or self._listener.may_run(word):
            return False
        _log.warning(
            "A prompt that begins with %r goes to the model as text. To run it as a command, "
            "which no hook sees, name it in unguarded=.",
            word[:100],
        )
        return True

    async def read_messages(self) -> AsyncIterator[dict[str, Any]]:
        try:
            async with contextlib.aclosing(self._read()) as messages:
                async for message in messages:
                    with contextlib.suppress(GatewayError):  # it is recorded once the log is back
                        await self._notice(message)
                    yield message
        finally:
            while self._sessions:
                self._listener.on_close(self._sessions.pop())

    async def _notice(self, message: Input) -> None:
        match message:
            case {"type": "control_request", "request": {"input": {"session_id": str(id)}}}:
                if message["request"].get("subtype") == "hook_callback":
                    self._sessions.add(id)
            case {"type": "control_response", "response": {"response": {"commands": [*listed]}}}:
                self._commands |= {
                    name
                    for each in listed
                    if _is_guarded(each)
                    for name in (each["name"], *each.get("aliases", ()))
                }
            case {"type": "result", "session_id": str(id)}:
                await self._listener.on_result(id)
            case {"type": "system", "subtype": "task_notification"}:
                await self._listener.on_task_end(message)


def _is_from_a_person(message: Input) -> bool:
    origin = message.get("origin") or {"kind": "human"}
    is_relayed = message.get("isSynthetic") or message.get("parent_tool_use_id")
    return not is_relayed and origin.get("kind") == "human"


def _is_guarded(command: Input) -> bool:
    """A skill or a custom command is only a prompt."""
    return not command.get("builtin") or command["name"] in _HARMLESS_COMMANDS


def _texts_of(message: Input) -> list[str]:
    content = message.get("message", {}).get("content") or ""
    if isinstance(content, str):
        return [content]
    return [each["text"] for each in content if each.get("type") == "text"]


@functools.cache
def listen(kind: type[Listener]) -> None:
    """A prompt hook that is a method of such a listener is given its connection."""
    construct = Query.__init__

    def connected(hook: Any, transport: Any) -> Any:
        if not isinstance(listener := getattr(hook, "__self__", None), kind):
            return hook
        return functools.partial(hook, connection=Connection(transport, listener))

    @functools.wraps(construct)
    def construct_and_listen(query: Query, *args: Any, **kwargs: Any) -> None:
        construct(query, *args, **kwargs)
        for matcher in query.hooks.get("UserPromptSubmit", ()):
            matcher["hooks"] = [connected(hook, query.transport) for hook in matcher["hooks"]]

    Query.__init__ = construct_and_listen  # type: ignore[method-assign,assignment]
