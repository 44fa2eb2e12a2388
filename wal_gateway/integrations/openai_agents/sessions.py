"""A run's conversation, and its end. The SDK tells only its runner, so ours stands before it."""

import asyncio
import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from typing import Any, cast

from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from wal_gateway.integrations.turns import Turn
from wal_gateway.pace import BLOCKING, COOPERATIVE, run_blocking

conversation: contextvars.ContextVar[str | None] = contextvars.ContextVar(
    "wal_gateway.conversation", default=None
)
turn: contextvars.ContextVar[Turn | None] = contextvars.ContextVar(
    "wal_gateway.openai_agents.turn", default=None
)


def notice_conversations() -> None:
    if not isinstance(runner := get_default_agent_runner(), _Noticing):
        set_default_agent_runner(cast(AgentRunner, _Noticing(runner)))


class _Noticing:
    """Changes nothing about a run, guarded or not."""

    def __init__(self, runner: AgentRunner) -> None:
        self._runner = runner

    async def run(self, agent: Any, input: Any, **options: Any) -> Any:
        with _noticed(input, options) as own:
            return await own.around(self._runner.run(agent, input, **options), COOPERATIVE)

    def run_sync(self, agent: Any, input: Any, **options: Any) -> Any:
        with _noticed(input, options) as own:
            try:
                result = self._runner.run_sync(agent, input, **options)
            except BaseException as error:
                run_blocking(own.end_with(error, BLOCKING))
                raise
            run_blocking(own.end(BLOCKING))
            return result

    def run_streamed(self, agent: Any, input: Any, **options: Any) -> Any:
        with _noticed(input, options) as own:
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
        await own.end(COOPERATIVE, cut_off=not has_answer)
    except BaseException as error:
        del result  # the SDK keeps a run's data out of tracebacks
        await own.end_with(error, COOPERATIVE)
        raise
    return value


@contextlib.contextmanager
def _noticed(input: Any, options: Mapping[str, Any]) -> Iterator[Turn]:
    """Gives the turn to end. Inside another run that one stays empty, as the outer turn goes on."""
    own, outer = Turn(), turn.get()
    turn_token = turn.set(own if outer is None or outer.is_over else outer)
    config = options.get("run_config")
    token = conversation.set(
        getattr(options.get("session"), "session_id", None)
        or options.get("conversation_id")
        or getattr(input, "_conversation_id", None)
        or (config.get("group_id") if isinstance(config, dict) else config and config.group_id)
        or conversation.get()
    )
    try:
        yield own
    finally:
        conversation.reset(token)
        turn.reset(turn_token)
