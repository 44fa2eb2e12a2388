"""When unattended recovery may try again. It is read from the records, so all workers agree."""

import attrs

from wal_gateway.records import kinds
from wal_gateway.store import View
from wal_gateway.store.index.rows import ActionRow

MAX_TRIES = 5
MAX_PAUSE_SECONDS = 3600


@attrs.define
class Tries:
    """What recovery has done about an action since a caller last started it."""

    attempts: int = 0
    failures: int = 0
    too_early: int = 0
    last_at: int = 0
    last_finding: kinds.Finding | None = None

    @classmethod
    def of(cls, view: View, action: ActionRow) -> "Tries":
        tries = cls()
        for record in view.records_of(action.id):
            match record.body:
                case kinds.Started(entry=None):
                    tries.attempts, tries.last_finding = tries.attempts + 1, None
                case kinds.Started():
                    tries = cls()
                case kinds.Ended():
                    tries.last_at = record.time
                case kinds.HookEnded(verdict=finding):
                    tries.failures += finding == "hook_failed"
                    tries.too_early += finding == "too_early"
                    tries.last_at, tries.last_finding = record.time, finding
        return tries

    def next_at(self, first_pause: float, quiet_from: int | None) -> int:
        """The pause doubles with each try. An answer that came too early is due when it counts."""
        is_early = self.last_finding == "too_early"
        if not (count := self.too_early if is_early else self.attempts + self.failures):
            return 0
        pause = min(first_pause * 2.0 ** min(count - 1, 32), MAX_PAUSE_SECONDS)
        at = self.last_at + int(pause * 1e6)
        return min(at, quiet_from) if is_early and quiet_from is not None else at
