"""The hooks that are added to a session's options, and how they follow its turns."""

from collections.abc import Mapping
from typing import Any

import claude_agent_sdk as sdk

from wal_gateway.integrations.claude import rewrites
from wal_gateway.integrations.claude.connections import Connection
from wal_gateway.integrations.claude.tool_uses import ToolUses
from wal_gateway.integrations.claude_cli import tools
from wal_gateway.integrations.claude_cli.sessions import Sessions, agent_of
from wal_gateway.integrations.claude_cli.tools import Input
from wal_gateway.integrations.conversations import Conversations, new_run_id

_FAIL_CLOSED = ("PreToolUse", "PostToolBatch", "UserPromptSubmit")


class Hooks:
    def __init__(self, guard: Conversations, options: sdk.ClaudeAgentOptions) -> None:
        self._guard = guard
        self._sessions = Sessions(
            guard, (options.session_id, options.resume), is_fork=options.fork_session
        )
        self.uses = ToolUses(guard, options, self._sessions)

    def beside(self, others: Mapping[Any, list[sdk.HookMatcher]]) -> dict[Any, Any]:
        own: dict[str, Any] = {
            "UserPromptSubmit": self.on_prompt,
            "PostCompact": self._on_summary,
            "PreToolUse": self.uses.before,
            "PostToolUse": self.uses.after,
            "PostToolUseFailure": self.uses.after,
            "PostToolBatch": self.uses.after_batch,
            "Stop": self._on_stop,
            "StopFailure": self._on_stop,
            "SubagentStop": self._on_stop,
        }
        hooks = dict(others)
        if not self._guard.is_unguarded(rewrites.NAME):
            hooks = rewrites.refusing(hooks)
        for event, hook in own.items():
            on_failure: Any = "block" if event in _FAIL_CLOSED else None
            matcher = sdk.HookMatcher(hooks=[hook], on_failure=on_failure)
            hooks[event] = [*hooks.get(event, ()), matcher]
        return hooks

    async def on_prompt(
        self, input: Input, *_: object, connection: Connection | None = None
    ) -> dict[str, Any]:
        """Notices, scheduled prompts and other agents' messages come here as the user's do."""
        session, is_main = self._sessions.of(input), "agent_id" not in input
        if reason := await self._sessions.why_stopped(input):
            return {"decision": "block", "reason": reason}
        session.is_working |= is_main
        if is_main and connection and (words := connection.users_words(input["prompt"])):
            session.prompt = new_run_id()
            await self._sessions.declare(input, "user", words)
        else:
            await self._sessions.declare(input, "notification", [input["prompt"]])
        return {}

    async def _on_summary(self, input: Input, *_: object) -> dict[str, Any]:
        await self._sessions.declare(input, "summary", [input["compact_summary"]])
        return {}

    async def _on_stop(self, input: Input, *_: object) -> dict[str, Any]:
        await self._end_turn(agent_of(input), cut_off=input["hook_event_name"] == "StopFailure")
        return {}

    async def _end_turn(self, agent: tuple[str, str | None], *, cut_off: bool) -> None:
        await self.uses.end_turn(agent)
        await self._sessions.end_turn(agent, cut_off=cut_off)

    # What no hook tells

    def may_run(self, name: str) -> bool:
        return self._guard.is_unguarded(name)

    async def on_result(self, session: str) -> None:
        """A turn that is still under way here was interrupted, or stopped at a limit."""
        if known := self._sessions.find(session):
            await self._end_turn((session, None), cut_off=known.is_working)

    async def on_task_end(self, notice: Input) -> None:
        self.uses.background.end(notice["task_id"], tools.completion_of_task(notice))
        await self._end_turn((notice["session_id"], notice["task_id"]), cut_off=True)

    def on_close(self, session: str) -> None:
        self.uses.close(session)
        self._sessions.close(session)
