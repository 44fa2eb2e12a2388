"""The authority of a gateway whose log service decides and writes."""

import contextlib
import functools
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar, cast

import attrs

from wal_gateway.authority import messages as m
from wal_gateway.authority.actions import Aftermath, StoredAction, Summary
from wal_gateway.authority.credentials import os_user
from wal_gateway.authority.definition_messages import ReviewedTools, ReviewTools
from wal_gateway.authority.delivery_messages import Attempted, Owe, Take, Taken
from wal_gateway.client import wire
from wal_gateway.client.connection import MAX_CONNECTIONS, Connection
from wal_gateway.client.endpoint import Endpoint
from wal_gateway.errors import BadArguments
from wal_gateway.io_mode import IOMode
from wal_gateway.periodic import Periodic
from wal_gateway.policy.model import ToolSettings

T = TypeVar("T")

# The service holds every request to its own policy, so a stale copy can only inconvenience.
_SETTINGS_SECONDS = 1.0
_RENEWALS_PER_LEASE = 5
_CLOSING_SECONDS = 1.0


class RemoteAuthority:
    has_policy = True

    def __init__(self, endpoint: Endpoint, owner: str, root: str | None = None) -> None:
        self.connection = Connection(endpoint)
        self._owner = owner
        self._root = os.getcwd() if root is None else root
        greeting = self.connection.ask("whoami", {})
        self._makes_calls = greeting["role"] in ("agent", "orchestrator")
        self.found_new_log = bool(greeting.get("new_log"))
        self._settings: dict[str, tuple[ToolSettings, float]] = {}
        self._threads = ThreadPoolExecutor(MAX_CONNECTIONS, "wal-gateway-request")
        # By request: what a cancelled task left on its way to the service.
        self._orphans: dict[str | None, Future[Any]] = {}
        interval = greeting["lease_seconds"] / _RENEWALS_PER_LEASE
        self._lease = Periodic("lease", interval, lambda: self._renew_lease(interval))
        if self._makes_calls:
            self._lease.start()

    async def settings(self, tool: str, io_mode: IOMode) -> ToolSettings:
        known, until = self._settings.get(tool, (None, 0))
        if known is None or time.monotonic() > until:
            known = wire.read(await self._ask("settings", {"tool": tool}, io_mode), ToolSettings)
            if len(self._settings) > 4096:
                self._settings.clear()
            self._settings[tool] = known, time.monotonic() + _SETTINGS_SECONDS
        return known

    async def enter(self, request: m.Enter, io_mode: IOMode) -> m.Entered:
        request = attrs.evolve(request, user=os_user())
        return wire.read(await self._ask("enter", wire.to_json(request), io_mode), m.Entered)

    async def add_context(self, request: m.AddContext, io_mode: IOMode) -> None:
        await self._ask("add_context", wire.to_json(request), io_mode)

    async def admit(self, request: m.Admit, io_mode: IOMode) -> m.Admission | m.NeedsFacts:
        body, start = wire.to_json(request), request.working_directory
        body["root"] = self._root

        def admit() -> m.Admission:
            answer = wire.read_answer(self.connection.ask("admit", body))
            if isinstance(answer, m.NeedsPaths):
                from wal_gateway.policy.matchers import resolve_paths

                body["working_directory"] = folder = start and os.path.abspath(start)
                body["paths"] = resolve_paths(answer.paths, folder)
                if answer.scan:
                    from wal_gateway.policy.matchers.views import scan

                    body["paths"] |= scan(answer.scan, folder)
                answer = wire.read_answer(self.connection.ask("admit", body))
            return cast("m.Admission", answer)

        return await self._run(admit, io_mode, request.request)

    async def preview(self, request: m.Preview, io_mode: IOMode) -> list[str]:
        from wal_gateway.policy.matchers import resolve_paths

        body = wire.to_json(request) | {"root": self._root}
        answer = await self._ask("preview", body, io_mode)
        if folders := answer.get("needs_paths"):
            resolved = await io_mode.offload(lambda: resolve_paths(folders, None))
            body["paths"] = request.paths | resolved
            answer = await self._ask("preview", body, io_mode)
        return list(answer.get("verdicts", ["deny"] * len(request.calls)))

    async def review_tools(self, request: ReviewTools, io_mode: IOMode) -> ReviewedTools:
        answer = await self._ask("review_tools", wire.to_json(request), io_mode)
        return wire.read(answer, ReviewedTools)

    async def report(self, report: m.Report, io_mode: IOMode) -> None:
        if isinstance(report, m.Withdraw | m.Leave) and report.request in self._orphans:
            # Or it could overtake the very request that it takes back.
            await io_mode.offload(functools.partial(wait, list(self._orphans.values())))
        operation = wire.REPORTS[type(report)]
        try:
            await self._ask(operation, wire.to_json(report), io_mode)
        except BadArguments:
            if not isinstance(report, m.Finish | m.Verdict):
                raise
            # The outcome matters more than a value that the service will not take.
            bare = attrs.evolve(report, result=None, error=report.error and ("Exception", ""))
            await self._ask(operation, wire.to_json(bare), io_mode)

    async def survey(self, request: m.Survey, io_mode: IOMode) -> m.Surveyed:
        return wire.read(await self._ask("survey", wire.to_json(request), io_mode), m.Surveyed)

    async def settle(self, request: m.Settle, io_mode: IOMode) -> m.Permit | m.RunAgain | None:
        answer = await self._ask("settle", wire.to_json(request), io_mode)
        return cast("m.Permit | m.RunAgain | None", wire.read_answer(answer))

    async def undo(self, request: m.Undo, io_mode: IOMode) -> m.Permit | m.Refusal | None:
        answer = await self._ask("undo", wire.to_json(request), io_mode)
        return cast("m.Permit | m.Refusal | None", wire.read_answer(answer))

    async def mark_reported(self, entries: list[int], io_mode: IOMode) -> None:
        await self._ask("mark_reported", {"entries": entries}, io_mode)

    async def resolve(self, request: m.Resolve, io_mode: IOMode) -> None:
        body = wire.to_json(request)
        del body["by"]
        await self._ask("resolve", body, io_mode)

    async def answer(self, request: m.Answer, io_mode: IOMode) -> None:
        verb = "approve" if request.given == "approved" else "reject"
        body = {"action_id": request.action_id, "reason": request.reason}
        body |= {"version": request.version} if request.version else {}
        body |= {"message": request.message} if request.message else {}
        await self._ask(verb, body | ({"overturn": True} if request.overturn else {}), io_mode)

    async def take(self, request: Take, io_mode: IOMode) -> Taken:
        if request.topic == "retries" and not self._makes_calls:
            return Taken([], 0)
        return wire.read(await self._ask("take", wire.to_json(request), io_mode), Taken)

    async def owe(self, request: Owe, io_mode: IOMode) -> None:
        await self._ask("owe", wire.to_json(request), io_mode)

    async def attempted(self, report: Attempted, io_mode: IOMode) -> None:
        await self._ask("attempted", wire.to_json(report), io_mode)

    def action(self, action_id: int, *, with_values: bool = True) -> StoredAction:
        body = {"action_id": action_id, "with_values": with_values}
        return wire.read(self.connection.ask("action", body), StoredAction)

    def action_ids(
        self, run_id: str | None, state: str | None, disposition: str | None
    ) -> list[int]:
        body = {"run_id": run_id, "state": state, "disposition": disposition}
        return list(self.connection.ask("action_ids", body)["ids"])

    def aftermath(self) -> Aftermath:
        return wire.read(self.connection.ask("aftermath", {}), Aftermath)

    def unsettled(self) -> list[Summary]:
        found = self.connection.ask("unsettled", {})["actions"]
        return [wire.read(each, Summary) for each in found]

    def standing_writes(self, run_id: str) -> list[int]:
        return list(self.connection.ask("standing_writes", {"run_id": run_id})["ids"])

    def close(self, *, cut_off: bool = False) -> None:
        """If the service cannot be told, the lease lapses, which is safe."""
        self._lease.stop(timeout=0)
        self._threads.shutdown(wait=False)
        try:
            if self._makes_calls:
                body = {"owner": self._owner, "cut_off": cut_off}
                self.connection.ask("close", body, patience=_CLOSING_SECONDS)
        finally:
            self.connection.close()

    async def _ask(self, operation: str, body: wire.Json, io_mode: IOMode) -> Any:
        ask = functools.partial(self.connection.ask, operation, body)
        return await self._run(ask, io_mode, body.get("request"))

    async def _run(self, work: Callable[[], T], io_mode: IOMode, request: str | None) -> T:
        """On threads of its own: a loop's few would be shared with the tools that it runs."""
        if io_mode.blocking or self._lease.is_stopped:
            return await io_mode.offload(work)
        import asyncio

        future = self._threads.submit(work)
        try:
            return await asyncio.wrap_future(future)
        finally:
            if not future.done():
                self._orphans[request] = future
                future.add_done_callback(lambda _: self._orphans.pop(request, None))

    def _renew_lease(self, interval: float) -> None:
        # Whatever goes wrong, even in the user's token function, the next turn tries again.
        for _ in self.connection.endpoint.urls:
            with contextlib.suppress(Exception):
                self.connection.ask("renew", {"owner": self._owner}, seconds=interval, patience=0)
                break
