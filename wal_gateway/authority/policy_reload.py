"""The policy in force, and its replacement when the rule files change."""

import contextlib
import json
import logging
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import attrs

from wal_gateway import platforms
from wal_gateway.errors import GatewayError, PolicyError
from wal_gateway.periodic import Periodic
from wal_gateway.policy import Policy, Source, compile_policy, policy_text, read_sources
from wal_gateway.records import kinds
from wal_gateway.store import Transaction

# An edit counts once two polls agree on it, so that a file caught half-written is not loaded.
POLL_SECONDS = 0.4

_log = logging.getLogger("wal_gateway")


@attrs.frozen
class InForce:
    policy: Policy
    # Why the rule files as they are now do not load.
    problem: str | None = None

    def record(self, transaction: Transaction, owner: str) -> None:
        """Append what the log does not yet know of this owner's policy."""
        known = transaction.index.owners()[owner]
        digest = self.policy.digest
        if known.policy_digest != digest or (known.stale_seq and not self.problem):
            is_new = transaction.index.policy_seq(digest) is None
            text = policy_text(self.policy) if is_new else None
            transaction.append(kinds.PolicyLoaded(owner, digest), payload=text)
        if self.problem and not known.stale_seq:
            problem = json.dumps({"text": self.problem}).encode()
            transaction.append(kinds.PolicyStale(owner, digest), payload=problem)


class PolicyWatcher:
    def __init__(self, path: Path, base_dir: str | None = None, log: Iterable[object] = ()) -> None:
        """`log` has the places of the log and its keys."""
        self._path, self._log_places = path, (*log, platforms.state_folder())
        self._base_dir = os.getcwd() if base_dir is None else base_dir
        sources = read_sources(path)
        # What the last poll read, or why it could not; and the last that two polls agreed on.
        self._previous: tuple[Source, ...] | str = sources
        self._settled: tuple[Source, ...] | str = sources
        self.in_force = InForce(self._compile(sources))
        self._candidate: InForce | None = None
        self._first = self.in_force
        self._recorded: InForce | None = None
        self._poller: Periodic | None = None

    def start(self, record_first: Callable[[], None], record_change: Callable[[], None]) -> None:
        def record() -> None:
            (record_first if self.in_force is self._first else record_change)()

        self._poller = Periodic("policy", POLL_SECONDS, lambda: self._poll(record))
        self._poller.start()

    def stop(self) -> None:
        if self._poller is not None:
            self._poller.stop()

    def is_current(self) -> bool:
        return self._read() == self._settled

    def _poll(self, record_change: Callable[[], object]) -> float:
        found = self._read()
        due = time.monotonic() + POLL_SECONDS
        self._consider(found)
        if self.in_force is not self._recorded:
            with contextlib.suppress(GatewayError):  # the next poll, or the next call, records it
                record_change()
                self._recorded = self.in_force
        return due - time.monotonic()

    def _read(self) -> tuple[Source, ...] | str:
        try:
            return read_sources(self._path)
        except PolicyError as error:
            return str(error)

    def _consider(self, found: tuple[Source, ...] | str) -> None:
        """An edit is loaded when it is first seen, so that loading overlaps the wait."""
        if found != self._previous:
            self._previous = found
            self._candidate = None if found == self._settled else self._load(found)
        elif self._candidate is not None:
            self.in_force, self._settled, self._candidate = self._candidate, found, None
            if problem := self.in_force.problem:
                _log.warning("The rule files do not load, so the old policy stays.\n%s", problem)

    def _load(self, found: tuple[Source, ...] | str) -> InForce:
        if isinstance(found, str):
            return InForce(self.in_force.policy, found)
        try:
            return InForce(self._compile(found))
        except Exception as error:  # whatever it is, the watcher must outlive it
            return InForce(self.in_force.policy, str(error) or repr(error))

    def _compile(self, sources: tuple[Source, ...]) -> Policy:
        return compile_policy(
            sources, base_dir=self._base_dir, origin=str(self._path), log_places=self._log_places
        )
