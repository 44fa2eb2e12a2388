"""Which text the user wrote. ADK gives the user's role to summaries, memories and agents too."""

import functools
import json
import logging
from collections.abc import Iterator

from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.plugins import BasePlugin
from google.adk.sessions import Session
from google.genai import types

_log = logging.getLogger("wal_gateway")
# How ADK opens its quotes of the session's other agents, and an agent's own instruction.
_OWN_OPENINGS = (
    "For context: below is a transcript",
    "The text between <<<BEGIN_SYSTEM_INSTRUCTION>>>",
)


def texts(content: types.Content | None) -> list[str]:
    return [part.text for part in (content.parts if content else None) or () if part.text]


def arrives_unchanged(plugin: BasePlugin, context: InvocationContext) -> bool:
    """An earlier plugin may have written into the message."""
    plugins = context.plugin_manager.plugins
    for earlier in plugins[: plugins.index(plugin)]:
        if type(earlier).on_user_message_callback is not BasePlugin.on_user_message_callback:
            _warn_of(earlier.name)
            return False
    return True


@functools.cache
def _warn_of(plugin: str) -> None:
    _log.warning(
        "No user's message is trusted, because the plugin %r gets each one first and could change "
        "it. List GatewayPlugin first.",
        plugin,
    )


def history(session: Session) -> list[str]:
    """The stored messages. It is not known of these that nobody changed them."""
    return [text for event in session.events for text in _message(event)]


def newest(session: Session) -> list[str]:
    return _message(session.events[-1]) if session.events else []


def _message(event: Event) -> list[str]:
    is_a_nodes_input = bool(event.node_info and event.node_info.path)
    return texts(event.content) if event.author == "user" and not is_a_nodes_input else []


def added_to(request: LlmRequest, context: Context) -> Iterator[str]:
    """What is not from the session's events: a summary, a memory, or a callback's text."""
    events = context.session.events
    known = {text for event in events for text in texts(event.content)}
    known.update(texts(context.user_content))
    for content in request.contents:
        found = texts(content)
        new = [text for text in found if text not in known]
        if new and not found[0].startswith(_OWN_OPENINGS) and not _is_a_task(found[0], events):
            yield from new


def _is_a_task(text: str, events: list[Event]) -> bool:
    """A sub-agent is shown the arguments of the call that handed it its task."""
    calls = (call for event in events for call in event.get_function_calls())
    return any(text == json.dumps(call.args, ensure_ascii=False, default=str) for call in calls)
