"""A gateway's open log in one process. It is what the log calls an owner."""

import atexit
import contextlib
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import attrs

from wal_gateway import exit_status
from wal_gateway.authority import embedded
from wal_gateway.authority.credentials import Provider
from wal_gateway.authority.lookups import Functions
from wal_gateway.authority.messages import Report
from wal_gateway.authority.policy_reload import PolicyWatcher
from wal_gateway.client.endpoint import Endpoint
from wal_gateway.errors import LogUnavailable
from wal_gateway.forks import reset_in_child
from wal_gateway.gateway.outbox import Authority, Outbox
from wal_gateway.gateway.telemetry import DeferredStoreSource, Observers, Telemetry
from wal_gateway.io_mode import SYNC, IOMode, run_sync
from wal_gateway.observe.feed import Counters, Source
from wal_gateway.observe.journal import Journal
from wal_gateway.store import Store, missing_log
from wal_gateway.store.location import Location

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from wal_gateway.notify.consumer import Consumer


@attrs.frozen
class Setup:
    log: Location | Endpoint
    policies: Path
    keys: Path | None
    providers: Mapping[str, Provider]
    mode: Literal["enforce", "observe"]
    journal: Journal | None = None
    create: bool = True
    # A command neither migrates a log under its users nor says that it is new.
    takes_over: bool = True
    announces_new_log: bool = True
    # Where relative path patterns start. None is the working directory, and "" is unknown.
    root: str | None = None
    lookups: Functions = attrs.field(factory=dict)


class Session:
    def __init__(self, setup: Setup, counters: Counters) -> None:
        self.pid = os.getpid()
        self.owner = os.urandom(8).hex()
        self.authority, source = _reach_log(setup, self.owner)
        try:
            if isinstance(self.authority, embedded.Authority):
                store = self.authority.store
                stats, name = store.commit_stats, store.name
                self.has_new_log = setup.announces_new_log and store.is_new()
            else:
                stats, name = None, str(setup.log)
                self.has_new_log = setup.announces_new_log and self.authority.found_new_log
            if self.has_new_log:
                missing_log.announce(name)
            self.observers = Observers(source, setup.journal, counters, stats)
        except BaseException:
            self.authority.close()
            raise
        self.outbox = Outbox(self.authority)
        self.closed = False
        self.on_close: list[Callable[[], None]] = []
        # It calls `on_approval` again, if that has failed.
        self.retries: Consumer | None = None
        # Digests of calls that failed before their answer came, which may have been `AlreadyDone`.
        self.unheard: set[bytes] = set()
        self._requests = itertools.count(1)
        # Calls that keep the owner alive, even if the gateway is closed under them.
        self.held: set[object] = set()
        self._calls_ended = threading.Event()
        _open.add(self)
        exit_status.watch_worker(_close_all)

    def new_request(self) -> str:
        return str(next(self._requests))

    def release(self, call: object) -> None:
        self.held.discard(call)
        if self.closed and not self.held:
            self._calls_ended.set()

    async def send(self, report: Report, io_mode: IOMode) -> None:
        """Record a report now if the log allows, and otherwise later."""
        try:
            await self.authority.report(report, io_mode)
        except BaseException as error:
            self.outbox.post(report)
            if not isinstance(error, LogUnavailable):
                raise

    def close(self, *, cut_off: bool = False) -> None:
        if self.closed or self.pid != os.getpid():
            return
        self.closed = True
        if not self.held:
            self._shut_down(cut_off)
            return

        def close_after_calls() -> None:
            self._calls_ended.wait()
            self._shut_down(cut_off)

        threading.Thread(target=close_after_calls, name="wal-gateway-close", daemon=True).start()

    def _shut_down(self, cut_off: bool) -> None:
        _open.discard(self)
        for stop in self.on_close:
            stop()
        self.outbox.stop()
        try:
            run_sync(self.outbox.flush(SYNC))
        except LogUnavailable as error:
            self.outbox.give_up(error)
        cut_off |= self.outbox.has_given_up
        with contextlib.suppress(LogUnavailable):
            self.authority.close(cut_off=cut_off)
        self.observers.close()


def _reach_log(setup: Setup, owner: str) -> tuple[Authority, Source]:
    if isinstance(setup.log, Endpoint):
        from wal_gateway.client.authority import RemoteAuthority
        from wal_gateway.gateway.service_telemetry import ServiceSource

        remote = RemoteAuthority(setup.log, owner, setup.root)
        return remote, ServiceSource(remote.connection)
    store = Store(setup.log, setup.keys, create=setup.create, takes_over=setup.takes_over)
    try:
        local = embedded.Authority(store, setup.providers, setup.mode == "enforce", setup.lookups)
    except BaseException:
        store.close()
        raise
    return local, DeferredStoreSource(store)


class Opener:
    """Opens a session when one is first needed, and again after a close or a fork."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._session: Session | None = None
        self.telemetry = Telemetry(self._observers)
        # The event loop of the last async call, and what to call whenever a session is opened.
        self.loop: AbstractEventLoop | None = None
        self.on_open: list[Callable[[], None]] = []

    @property
    def current(self) -> Session | None:
        session = self._session
        return session if session and not session.closed and session.pid == os.getpid() else None

    async def session(self, io_mode: IOMode, *, with_policy: bool = True) -> Session:
        self.loop = io_mode.require_asyncio() or self.loop
        session = self.current
        if session is not None and (session.authority.has_policy or not with_policy):
            return session
        return await io_mode.offload(lambda: self._open(with_policy))

    def _observers(self, with_policy: bool) -> Observers:
        return run_sync(self.session(SYNC, with_policy=with_policy)).observers

    def _open(self, with_policy: bool) -> Session:
        # A lock for each gateway, so that one whose log is away holds up no other.
        with _opening.setdefault(self, threading.Lock()):
            session = self.current
            watcher = None
            is_served = isinstance(self.setup.log, Endpoint)
            if with_policy and not is_served and not (session and session.authority.has_policy):
                # First, so that a gateway without a policy leaves no log behind.
                setup = self.setup
                watcher = PolicyWatcher(setup.policies, setup.root, (setup.log, setup.keys))
            if session is None:
                session = self._session = Session(self.setup, self.telemetry.counters)
                for notice in self.on_open:
                    notice()
            if watcher is not None and isinstance(session.authority, embedded.Authority):
                session.authority.adopt(watcher, session.owner)
            return session

    def close(self, *, cut_off: bool | None = None) -> None:
        """Unless told, it cuts runs off if an exception or a failing exit is under way."""
        self.telemetry.drain()
        if session := self.current:
            session.close(cut_off=exit_status.is_failing() if cut_off is None else cut_off)


_open: set[Session] = set()
_opening: weakref.WeakKeyDictionary[Opener, threading.Lock] = weakref.WeakKeyDictionary()


def _close_all() -> None:
    """A session in mid-call stays open, and is found dead."""
    cut_off = exit_status.has_failed()
    for opener in list(_opening):
        opener.telemetry.drain()
    for session in list(_open):
        if not session.held:
            session.close(cut_off=cut_off)


def _start_afresh_in_child() -> None:
    _opening.clear()
    _open.clear()


atexit.register(_close_all)
reset_in_child(_start_afresh_in_child)
