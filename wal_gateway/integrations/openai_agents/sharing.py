"""Which guard an agent has when it starts a run, if several calls of `guard` have reached it."""

import weakref
from typing import Any

import attrs

from wal_gateway.errors import NOT_SET_UP, Denied, UnguardedTools
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.text import visible


class Disputed(Conversations):
    """Stands for guards that disagree, and lets nothing run."""

    def __init__(self, latest: Conversations, agent_name: str) -> None:
        super().__init__(latest.gateway, None, None, None)
        self._why = (
            f"The agent {visible(agent_name)} is shared by agents that were guarded with different "
            "options, so nothing says whose calls these are. Start the run with one of those "
            "agents, or call guard() on this one too."
        )

    def refuse_unguarded(self, tools: object) -> None:
        raise UnguardedTools(self._why)

    def locate(self, *_: Any, **__: Any) -> Position:
        raise Denied(f"No tool ran. {self._why}").telling_model(NOT_SET_UP)


@attrs.frozen
class GuardSetup:
    guard: Conversations
    # Whether `guard` was given this very agent, and did not just reach it.
    is_own: bool
    # The agent that `guard` was given, unless it has been given several.
    source: weakref.ref[Any] | None


def refit(before: GuardSetup | None, agent: Any, source: Any, guard: Conversations) -> GuardSetup:
    """`guard` was given `source`, from which it has reached `agent`."""
    if before is None or agent is source:
        return GuardSetup(guard, agent is source, weakref.ref(source))
    if before.is_own or isinstance(before.guard, Disputed):
        return before
    if before.source is not None and before.source() is source:
        return GuardSetup(guard, False, before.source)
    agrees = _options(before.guard) == _options(guard)
    return GuardSetup(guard if agrees else Disputed(guard, agent.name), False, None)


def _options(guard: Conversations) -> tuple[object, ...]:
    of_runs = guard._names, guard._attributes
    return guard.gateway, of_runs, guard.trust_prompts, set(guard._unguarded)
