"""Reports that the log has not got yet."""

import contextlib
import logging
from typing import TYPE_CHECKING, TypeAlias

from wal_gateway.authority.messages import Finish, Report, Verdict
from wal_gateway.errors import LogUnavailable
from wal_gateway.io_mode import SYNC, IOMode, run_sync
from wal_gateway.periodic import UNTIL_WOKEN, Periodic
from wal_gateway.store.high_water_mark import LogRewound

if TYPE_CHECKING:
    from wal_gateway.authority import embedded
    from wal_gateway.client.authority import RemoteAuthority

Authority: TypeAlias = "embedded.Authority | RemoteAuthority"
_RESEND_SECONDS = 0.25

_log = logging.getLogger("wal_gateway")


class Outbox:
    """Sends each report until it lands: in the background, and ahead of the next call."""

    def __init__(self, authority: Authority) -> None:
        self._authority = authority
        self.reports: dict[int, Report] = {}
        self.has_given_up = False
        self._sender = Periodic("outbox", _RESEND_SECONDS, self._resend, first_wait=UNTIL_WOKEN)
        self._sender.start()

    def post(self, report: Report) -> None:
        """Takes no lock, as the garbage collector may call it by closing a generator."""
        self.reports[id(report)] = report
        self._sender.wake()

    async def flush(self, io_mode: IOMode) -> None:
        for key, report in self.reports.copy().items():
            try:
                await self._authority.report(report, io_mode)
            except LogRewound as error:
                self._drop(key, error)
            except LogUnavailable:
                raise
            except Exception as error:  # it would fail every time, and every later call with it
                _log.exception("A %s report could not be recorded.", type(report).__name__)
                self._drop(key, error)
            self.reports.pop(key, None)

    def give_up(self, cause: LogUnavailable) -> None:
        """Nobody is left to send what remains."""
        for key in list(self.reports):
            self._drop(key, cause)

    def _drop(self, key: int, cause: Exception) -> None:
        """The program's own log is then the only account of the outcome. It gets no values."""
        report = self.reports.pop(key, None)
        self.has_given_up = True
        if isinstance(report, Finish | Verdict):
            completion = report.finding if isinstance(report, Verdict) else report.outcome
            _log.error(
                "Not recorded: action %d, attempt %d, with the idempotency key %s, ended as %s. %s",
                report.action_id,
                report.attempt,
                report.idempotency_key,
                "paused" if isinstance(report, Finish) and report.paused else completion,
                cause,
            )

    def stop(self) -> None:
        self._sender.stop()

    def _resend(self) -> float | None:
        with contextlib.suppress(LogUnavailable):
            run_sync(self.flush(SYNC))
        return None if self.reports else UNTIL_WOKEN
