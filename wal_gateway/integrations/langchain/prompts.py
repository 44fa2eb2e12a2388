"""Which of a graph's human messages its user wrote.

Any node, middleware or tool can write one. So a message is the user's only if the program gave
those very words to the outermost invocation, in this turn or in an earlier one of the thread.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER, CONFIG_KEY_DURABILITY
from langgraph.constants import START
from langgraph.types import Command
from pydantic import BaseModel

from wal_gateway.integrations.langchain import messages
from wal_gateway.integrations.model_messages import fingerprint
from wal_gateway.io_mode import IOMode

_MAX_DEPTH = 4
_MAX_REMEMBERED = 100_000


def words_in(given: Any, depth: int = 0) -> Iterator[str]:
    """The texts of an invocation's input, without those that a history shows to be others'."""
    if isinstance(given, str):
        yield given
    elif depth > _MAX_DEPTH:
        return
    elif isinstance(given, Command):
        yield from words_in([given.update, given.resume], depth)
    elif (history := _as_messages(given)) is not None:
        yield from (message.text for message in messages.from_user(history))
    elif isinstance(given, Mapping | BaseModel | list):
        for part in given if isinstance(given, list) else dict(given).values():
            yield from words_in(part, depth + 1)


def _as_messages(given: Any) -> Sequence[BaseMessage] | None:
    listed = given if isinstance(given, list) else [given]
    if not any(
        isinstance(each, BaseMessage | tuple) or (isinstance(each, dict) and "content" in each)
        for each in listed
    ):
        return None
    try:
        return convert_to_messages(listed)
    except (ValueError, TypeError, NotImplementedError):
        return []


def mark_others(history: Sequence[Any], words: set[str], settings: Mapping[str, Any]) -> None:
    """Without a checkpointer, the program gives the whole history back as its next input."""
    if not settings.get(CONFIG_KEY_CHECKPOINTER):
        for message in history:
            if isinstance(message, HumanMessage) and message.text not in words:
                message.response_metadata[messages.NOT_THE_USERS] = True


class Authors:
    def __init__(self) -> None:
        # By a digest of the thread and the text, so that checkpoints are searched once for each.
        self._is_users: dict[bytes, bool] = {}

    async def sort(
        self, history: Sequence[Any], words: set[str], settings: Mapping[str, Any], io_mode: IOMode
    ) -> tuple[list[str], list[str]]:
        """The user's texts, and those of others. `words` are this turn's input."""
        if len(self._is_users) > _MAX_REMEMBERED:
            self._is_users.clear()
        human = [each for each in history if isinstance(each, HumanMessage)]
        possible = {str(each.text) for each in human if not messages.names_its_author(each)}
        keys = {text: fingerprint([str(settings.get("thread_id")), text]) for text in possible}
        users = possible & words
        if settings.get(CONFIG_KEY_CHECKPOINTER):
            users |= {text for text in possible if self._is_users.get(keys[text])}
            unseen = {text for text in possible - users if keys[text] not in self._is_users}
            users |= await _in_earlier_inputs(unseen, settings, io_mode)
            self._is_users.update((keys[text], text in users) for text in possible)
        # That durability saves no inputs, so the rest may be the user's earlier words.
        unknown = possible if settings.get(CONFIG_KEY_DURABILITY) == "exit" else set()
        texts = [str(each.text) for each in human]
        others = [text for text in texts if text not in users and text not in unknown]
        return [text for text in texts if text in users], others


async def _in_earlier_inputs(
    texts: set[str], settings: Mapping[str, Any], io_mode: IOMode
) -> set[str]:
    if not texts:
        return texts
    saver, found = settings[CONFIG_KEY_CHECKPOINTER], set[str]()
    thread = {"configurable": {"thread_id": settings["thread_id"], "checkpoint_ns": ""}}

    def note(saved: Any) -> None:
        found.update(texts.intersection(words_in(saved.checkpoint["channel_values"].get(START))))

    try:
        if io_mode.blocking:
            for saved in saver.list(thread, filter={"source": "input"}):
                note(saved)
        else:
            async for saved in saver.alist(thread, filter={"source": "input"}):
                note(saved)
    except NotImplementedError:
        pass  # it keeps no history, so rules trust less
    return found
