"""Each event of a host goes to its session, and whatever goes wrong on the way denies the call."""

import contextlib
import functools
import json
import logging
import os
from collections.abc import Awaitable, Callable, Iterator

import attrs

from wal_gateway.errors import BadArguments, GatewayError, LogUnavailable, PolicyError
from wal_gateway.gateway.admitted import NOT_RUN
from wal_gateway.hooks import client, messages
from wal_gateway.hooks.host_process import HostProcess
from wal_gateway.hooks.installation import Installation
from wal_gateway.hooks.outcomes import Ending
from wal_gateway.hooks.projects import Project
from wal_gateway.hooks.session import Output, Session
from wal_gateway.hooks.state import SessionState, States
from wal_gateway.hooks.tool_names import is_read, text_in
from wal_gateway.integrations.claude_cli.sessions import FORKED
from wal_gateway.integrations.claude_cli.tools import Input
from wal_gateway.io_mode import ASYNC
from wal_gateway.store.sqlite.folder import DATABASE

_HANDLERS: dict[str, Callable[[Session, Input], Awaitable[Output]]] = {
    "UserPromptSubmit": Session.on_prompt,
    "PreToolUse": Session.before,
    "PermissionRequest": Session.on_permission_request,
    "PostToolUse": Session.after,
    "PostToolUseFailure": Session.after,
    "PostToolBatch": Session.after_batch,
    **dict.fromkeys(("Stop", "StopFailure", "SubagentStop", "Interrupt"), Session.end_turn),
}

_log = logging.getLogger("wal_gateway")


@attrs.frozen
class Reply:
    output: Output
    # To be called if the client had given up, and so has denied the call.
    if_unheard: Callable[[], Awaitable[None]] | None = None


class Events:
    def __init__(self, installation: Installation) -> None:
        self._installation, self._states = installation, States(installation.folder)
        self._projects: dict[str, Project] = {}
        self._sessions = {each.id: self._open(each) for each in self._states.unfinished()}

    @property
    def has_hosts(self) -> bool:
        return any(each.state.host for each in self._sessions.values())

    @property
    def has_open_calls(self) -> bool:
        return any(each.state.host and each.state.calls for each in self._sessions.values())

    async def answer(self, given: bytes, client_pid: int) -> Reply:
        name = None
        try:
            event = _parsed(given)
            name = text_in(event, "hook_event_name")
            return await self._answer(name, event, client_pid)
        except (PolicyError, LogUnavailable) as error:
            why = str(error)
        except GatewayError as error:
            if name in (None, "PreToolUse"):
                return Reply(messages.denial(error, self._installation))
            why = str(error)
        except Exception as error:
            _log.exception("A %s event could not be handled.", name)
            errors = self._installation.folder / client.ERRORS
            why = f"The resident process failed with {type(error).__name__}. See {errors}."
        client.note_failure(name, self._installation.folder)
        return Reply(client.failure_output(name, why))

    async def _answer(self, name: str, event: Input, client_pid: int) -> Reply:
        if name not in (*_HANDLERS, "SessionStart", "SessionEnd", client.PROBE):
            return Reply({})
        if not (self._installation.log / DATABASE).exists():
            raise LogUnavailable(
                f"The log {self._installation.log} has gone, and a new one would let earlier "
                "calls run again. Put it back, or run `wal-gateway hook install` to start afresh."
            )
        if name == client.PROBE:
            return Reply(await self._probe(event))
        session = await self._session(name, event, HostProcess.above(client_pid))
        if name == "SessionStart":
            return Reply(await self._start(session, event))
        if name == "SessionEnd":
            await self._close(session, has_died=False)
            return Reply({})
        if name in ("UserPromptSubmit", "PreToolUse"):
            await session.read_transcripts()
        output = await _HANDLERS[name](session, event)
        if name == "PreToolUse":
            withdraw = functools.partial(session.end, event["tool_use_id"], Ending(NOT_RUN))
            return Reply(output, withdraw)
        return Reply(output)

    async def _session(self, name: str, event: Input, host: HostProcess | None) -> Session:
        id, is_start = text_in(event, "session_id"), name == "SessionStart"
        known = self._sessions.get(id)
        if known and (is_start or known.state.host != host):
            await self._close_if_dead(known)
        if (session := self._sessions.get(id)) is None:
            state = self._states.find(id) or SessionState(id, self._root(event))
            # A session may be resumed in another folder, but `cd` does not move its project.
            if is_start or self._installation.project:
                state.root = self._root(event)
            session = self._sessions[id] = self._open(state)
        if session is not known or session.state.host != host or session.state.has_ended:
            session.state.host, session.state.has_ended = host, False
            session.save()
        return session

    def _root(self, event: Input) -> str:
        if not os.path.isabs(root := self._installation.project or text_in(event, "cwd")):
            raise BadArguments("The host's `cwd` is not an absolute path.")
        return os.path.realpath(root)

    def _project(self, root: str) -> Project:
        if root not in self._projects:
            self._projects[root] = Project(self._installation, root)
        return self._projects[root]

    def _open(self, state: SessionState) -> Session:
        return Session(self._installation, self._project(state.root), self._states, state)

    async def _start(self, session: Session, event: Input) -> Output:
        """Tell of each unknown action of the project once, and again if its session is resumed."""
        project = session.project
        if event.get("source") == "fork":
            await project.sessions.declare(event, *FORKED)
        await project.require_policy()
        await self.watch()
        states = {id: each.state for id, each in self._sessions.items()}
        awaited = {call.receipt.action_id for s in states.values() for call in s.calls.values()}
        untold = []
        for action_id in sorted((await ASYNC.offload(project.guard.classify)).unsettled):
            action = project.guard.summary(action_id)
            state = states.get(action.run_id) or self._states.find(action.run_id)
            is_harmless = action.effect == "read" or is_read(action.tool)
            if is_harmless or action_id in awaited or state is None:
                continue
            is_new = action_id not in state.announced and state.root == session.state.root
            if is_new or (state is session.state and event.get("source") == "resume"):
                untold.append(action_id)
            if is_new:
                state.announced.append(action_id)
                self._states.save(state)
        if not untold:
            return {}
        newest = [project.guard.gateway.action(each) for each in untold[-messages.MAX_LISTED :]]
        return messages.unknown_actions(newest, len(untold), self._installation)

    async def _probe(self, event: Input) -> Output:
        project = self._project(self._root(event))
        await project.require_policy()
        await ASYNC.offload(project.guard.classify)  # which takes the log's lock, and commits
        return {"pid": os.getpid(), "last_event": self._states.last_change()}

    async def watch(self) -> None:
        """Notice what no event tells: a host's death, and the calls that it has turned away."""
        for session in list(self._sessions.values()):
            with _logging_errors():
                await self._close_if_dead(session)
                await session.read_transcripts()

    async def _close_if_dead(self, session: Session) -> None:
        if (state := session.state).has_ended:
            await self._close(session, has_died=state.was_cut_off)
        elif state.host and not state.host.is_alive:
            await self._close(session, has_died=True)

    async def _close(self, session: Session, *, has_died: bool) -> None:
        try:
            await session.close(has_died=has_died)
        finally:
            if session.state.has_ended:  # or it has been resumed meanwhile
                self._sessions.pop(session.state.id, None)

    async def close(self) -> None:
        """A gateway with a call under way stays open, and the log takes that call for lost."""
        for session in list(self._sessions.values()):
            with _logging_errors():
                await session.leave_runs(cut_off=False)
        for project in self._projects.values():
            await ASYNC.offload(project.guard.gateway.close)


def _parsed(given: bytes) -> Input:
    try:
        event = json.loads(given)
    except (ValueError, RecursionError):
        event = None
    if not isinstance(event, dict):
        raise BadArguments("The host's event is not a JSON object, so no call was made.")
    return event


@contextlib.contextmanager
def _logging_errors() -> Iterator[None]:
    try:
        yield
    except Exception:
        _log.exception("A session's calls could not be recorded.")
