"""`Gateway`: the one object that users hold."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from wal_gateway.authority.actions import Action
from wal_gateway.authority.lookups import checked_lookups
from wal_gateway.client.endpoint import Endpoint, endpoint, service_at
from wal_gateway.errors import LogUnavailable
from wal_gateway.exit_status import is_failure
from wal_gateway.gateway.decorators import Decorators
from wal_gateway.gateway.events import Events
from wal_gateway.gateway.operations import Operations
from wal_gateway.gateway.runs import Run, Runs
from wal_gateway.gateway.runtime import Runtime
from wal_gateway.gateway.session import Opener, Setup
from wal_gateway.gateway.tools import one_of
from wal_gateway.observe.journal import Journal
from wal_gateway.store.location import StrPath, key_file, log_location, pinned

if TYPE_CHECKING:  # imported on first use, as a call needs none of them
    from wal_gateway.gateway.background_recovery import BackgroundRecovery
    from wal_gateway.gateway.consumers import Consumers


class Gateway(Decorators, Operations):
    """Guards tools: no call runs before its record is synced to `log`, and `policies` allow it.

    Nothing is opened until first use. docs/api.md describes every argument.
    """

    _consumers: "Consumers | None" = None

    def __init__(
        self,
        log: StrPath | None = None,
        policies: StrPath | None = None,
        keys: StrPath | None = None,
        *,
        create: bool = True,
        providers: Mapping[str, Callable[..., Any]] | None = None,
        lookups: Mapping[str, Callable[..., Any]] | None = None,
        mode: Literal["enforce", "observe"] = "enforce",
        approval_wait: float = 0,
        on_approval: Callable[[Action], Any] | None = None,
        journal: Journal | None = None,
        max_diagnostic_entries: int = 0,
        recover_every: float | None = None,
        on_answer: Callable[[Action], Any] | None = None,
        notify: str | Iterable[str] = (),
        webhook_secret: str | None = None,
    ) -> None:
        one_of("mode", mode, "enforce", "observe")
        if not isinstance(create, bool):
            raise TypeError("create= is True or False.")
        if service := service_at(log):
            raise LogUnavailable(
                f"{service} is a log service, which has its own policy and keys. "
                "Use Gateway.connect(url, token=...) for it."
            )
        places = log_location(log), _policies_path(policies), key_file(keys)
        setup = Setup(
            *places, dict(providers or {}), mode, journal, create, lookups=checked_lookups(lookups)
        )
        self._assemble(setup, approval_wait, on_approval, max_diagnostic_entries)
        self._consume(on_answer, notify, webhook_secret)
        if recover_every is not None:
            self._recover_every(recover_every)

    @classmethod
    def connect(
        cls,
        url: str | Sequence[str] | None = None,
        token: str | Callable[[], str] | None = None,
        *,
        approval_wait: float = 0,
        on_approval: Callable[[Action], Any] | None = None,
        journal: Journal | None = None,
        max_diagnostic_entries: int = 0,
        recover_every: float | None = None,
        on_answer: Callable[[Action], Any] | None = None,
    ) -> Self:
        """A gateway whose log service decides and writes. The token bounds what it may do."""
        service = endpoint(url or os.environ.get("WAL_GATEWAY_LOG", ""), token)
        setup = Setup(service, _policies_path(None), None, {}, "enforce", journal)
        gateway = cls.__new__(cls)
        gateway._assemble(setup, approval_wait, on_approval, max_diagnostic_entries)
        gateway._consume(on_answer)
        if recover_every is not None:
            gateway._recover_every(recover_every)
        return gateway

    def _assemble(
        self,
        setup: Setup,
        approval_wait: float,
        on_approval: Callable[[Action], Any] | None,
        max_diagnostic_entries: int,
    ) -> None:
        if not approval_wait >= 0:
            raise ValueError("approval_wait= is a number of seconds.")
        if not isinstance(setup.journal, Journal | None):
            raise TypeError("journal= takes a Journal, as in Journal('events').")
        self._runs = Runs(Opener(setup))
        self._runtime = Runtime(self._runs, approval_wait, on_approval)
        self.events = Events(self._runtime, max_diagnostic_entries)

    def _recover_every(self, seconds: float) -> "BackgroundRecovery":
        from wal_gateway.gateway.background_recovery import BackgroundRecovery

        self._background = BackgroundRecovery(self._runtime, seconds)
        self._background.start()
        return self._background

    def _consume(
        self,
        on_answer: Callable[[Action], Any] | None,
        notify: str | Iterable[str] = (),
        webhook_secret: str | None = None,
    ) -> None:
        if notify or on_answer is not None or self._runtime.on_approval is not None:
            from wal_gateway.gateway.consumers import Consumers

            self._consumers = Consumers(self._runtime, on_answer, notify, webhook_secret)

    def _close(self, cut_off: bool | None) -> None:
        if self._consumers is not None:
            self._consumers.stop()
        if self._background is not None:
            self._background.stop()
        self._runs.opener.close(cut_off=cut_off)

    def __repr__(self) -> str:
        setup = self._runs.opener.setup
        if isinstance(setup.log, Endpoint):
            return f"Gateway.connect({str(setup.log)!r})"
        return f"Gateway({str(setup.log)!r}, policies={str(setup.policies)!r})"

    def close(self) -> None:
        """End the implicit run and let go of the log, once any call under way has ended."""
        self._close(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(is_failure(error))

    def run(
        self,
        id: str | None = None,
        principal: str | None = None,
        *,
        rerun: bool = False,
        tools: str | Sequence[str] | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> Run:
        """A run to enter with `with` or `async with`. The same id enters the same run again."""
        return Run(self._runs, id, principal, tools, rerun=rerun, attributes=attributes)


def _policies_path(given: StrPath | None) -> Path:
    return pinned(given or os.environ.get("WAL_GATEWAY_POLICIES") or "policies")
