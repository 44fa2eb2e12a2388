"""A run's conversation, input and end. The SDK tells only its runner, so ours stands before it."""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import attrs
from agents import ItemHelpers, RunState
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from wal_gateway.gateway import threads
from wal_gateway.gateway.exception_chains import member
from wal_gateway.gateway.turns import Turn
from wal_gateway.integrations.conversations import Conversations, with_variable
from wal_gateway.io_mode import ASYNC, SYNC, run_sync

conversation: contextvars.ContextVar[str | None] = contextvars.ContextVar(
    "wal_gateway.conversation", default=None
)
turn: contextvars.ContextVar[Turn | None] = contextvars.ContextVar(
    "wal_gateway.openai_agents.turn", default=None
)


@attrs.define
class Start:
    """What one `Runner.run` was given."""

    # Not a saved state's own input, which a filter may have rewritten, but only what was added.
    items: list[Any]
    config: Any
    has_session: bool
    # A tool, a guardrail or a hook of another run started it, so no user wrote its input.
    is_nested: bool
    # That of the first guarded agent, in the run around this one or else in this one.
    guard: Conversations | None


start: contextvars.ContextVar[Start | None] = contextvars.ContextVar(
    "wal_gateway.openai_agents.start", default=None
)
threads.carry(conversation, turn, start)


def notice_conversations(on_start: Callable[[Any, Start], None]) -> None:
    if not isinstance(runner := get_default_agent_runner(), _Noticing):
        set_default_agent_runner(cast(AgentRunner, _Noticing(runner, on_start)))


class _Noticing:
    def __init__(self, runner: AgentRunner, on_start: Callable[[Any, Start], None]) -> None:
        self._runner, self._on_start = runner, on_start

    async def run(self, agent: Any, input: Any, **options: Any) -> Any:
        with _noticed(agent, input, options, self._on_start) as own:
            return await own.around(self._runner.run(agent, input, **options), ASYNC)

    def run_sync(self, agent: Any, input: Any, **options: Any) -> Any:
        with _noticed(agent, input, options, self._on_start) as own:
            try:
                result = self._runner.run_sync(agent, input, **options)
            except BaseException as error:
                run_sync(own.end_with(error, SYNC))
                raise
            run_sync(own.end(SYNC))
            return result

    def run_streamed(self, agent: Any, input: Any, **options: Any) -> Any:
        with _noticed(agent, input, options, self._on_start) as own:
            result = self._runner.run_streamed(agent, input, **options)
        if (loop := result.run_loop_task) is not None:

            def stop(_: object) -> None:  # for a task that was cancelled before it began
                loop.cancel()
                own.cut_off()

            # `stream_events` waits for this task, so the turn has ended when the stream has.
            result.run_loop_task = asyncio.create_task(_stream_to_end(result, loop, own))
            result.run_loop_task.add_done_callback(stop)
        return result


async def _stream_to_end(result: Any, loop: asyncio.Task[Any], own: Turn) -> Any:
    """A stream that runs out of turns, or is stopped between two, ends without an exception."""
    try:
        value = await loop
        has_answer = result.final_output is not None or result.interruptions
        await own.end(ASYNC, cut_off=not has_answer)
    except BaseException as error:
        del result  # the SDK keeps a run's data out of tracebacks
        await own.end_with(error, ASYNC)
        raise
    return value


@contextlib.contextmanager
def _noticed(
    agent: Any, input: Any, options: Mapping[str, Any], on_start: Callable[[Any, Start], None]
) -> Iterator[Turn]:
    """Gives the turn to end. Inside another run that one stays empty, as the outer turn goes on."""
    own, outer = Turn(), turn.get()
    around, config = start.get(), options.get("run_config")
    is_resumed = isinstance(input, RunState)
    begun = Start(
        input.pending_input if is_resumed else ItemHelpers.input_to_new_input_list(input),
        config,
        has_session=options.get("session") is not None,
        is_nested=around is not None,
        guard=around.guard if around else None,
    )
    for each in (input._starting_agent, agent, input._current_agent) if is_resumed else (agent,):
        on_start(each, begun)
    named = (
        getattr(options.get("session"), "session_id", None)
        or options.get("conversation_id")
        or getattr(input, "_conversation_id", None)
        or member(config, "group_id")
        or conversation.get()
    )
    with (
        with_variable(start, begun),
        with_variable(turn, own if outer is None or outer.is_over else outer),
        with_variable(conversation, named),
    ):
        yield own
