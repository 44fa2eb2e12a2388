"""The queries that place, lift and list halts."""

import json

import attrs

from wal_gateway.authority.actions import timestamp
from wal_gateway.authority.halts import standing
from wal_gateway.errors import BadArguments, GatewayError
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.queries.catalog import query
from wal_gateway.records.halt_kinds import HaltLifted, HaltPlaced
from wal_gateway.store import Store, Transaction, View

MAX_REASON_LENGTH = 2000
MAX_SELECTOR_LENGTH = 1024


@attrs.frozen
class Halt:
    """It stops the calls that match all of `principal`, `run_id` and `tool` that are set."""

    id: int
    principal: str | None
    run_id: str | None
    tool: str | None
    by: str
    since: str
    # None once it has been erased.
    reason: str | None
    # The log has never seen the run, so its id may be mistyped.
    run_is_unknown: bool

    @property
    def scope(self) -> str:
        """What it stops, in words."""
        parts = {"to": self.tool, "by": self.principal, "in the run": self.run_id}
        named = [f"{word} {value}" for word, value in parts.items() if value is not None]
        return " ".join(["calls", *named]) if named else "all calls"


@query()
def halt(
    store: Store,
    *,
    reason: str,
    by: str,
    principal: str | None = None,
    run_id: str | None = None,
    tool: str | None = None,
) -> Halt:
    """Stop the calls that match from starting. `principal` and `tool` are globs."""
    if not isinstance(reason, str) or not 0 < len(reason.strip()) <= MAX_REASON_LENGTH:
        raise BadArguments(
            f"Nothing was halted: a halt needs a reason of 1 to {MAX_REASON_LENGTH:,} characters."
        )
    scope = _selector(principal, "principal"), _selector(run_id, "run"), _selector(tool, "tool")

    def place(transaction: Transaction) -> Halt:
        for each in halts_in(transaction):  # a request may arrive twice
            if (each.principal, each.run_id, each.tool, each.by, each.reason) == (
                *scope,
                by,
                reason,
            ):
                return each
        placed = HaltPlaced(transaction.seq + 1, by, *scope)
        transaction.append(placed, payload=json.dumps({"text": reason}).encode())
        return describe(transaction, placed)

    return run_sync(store.transact(place, SYNC))


@query()
def lift_halt(store: Store, *, by: str, halt_id: int | None = None) -> list[Halt]:
    """Lift one halt, or else all of them, and list those that were lifted."""

    def lift(transaction: Transaction) -> list[Halt]:
        lifted = [each for each in halts_in(transaction) if halt_id in (None, each.id)]
        for each in lifted:
            transaction.append(HaltLifted(each.id, by))
        return lifted

    if not (lifted := run_sync(store.transact(lift, SYNC))) and halt_id is not None:
        raise GatewayError(
            f"No halt {halt_id} is in force. `wal-gateway status` lists those that are."
        )
    return lifted


@query()
def list_halts(store: Store) -> list[Halt]:
    """The halts that are in force, oldest first."""
    with store.read() as view:
        return halts_in(view)


@query("observer")
def count_halts(store: Store) -> int:
    """How many halts are in force."""
    with store.read() as view:
        return len(standing(view))


def halts_in(view: View) -> list[Halt]:
    return [describe(view, each) for each in standing(view)]


def describe(view: View, placed: HaltPlaced) -> Halt:
    try:
        reason = json.loads(view.payload(placed.halt_id) or "{}").get("text")
    except GatewayError:  # a reader without the keys must still learn of the halt
        reason = None
    return Halt(
        id=placed.halt_id,
        principal=placed.principal,
        run_id=placed.halted_run,
        tool=placed.tool,
        by=placed.by,
        since=timestamp(view.record(placed.halt_id).wall),
        reason=reason,
        run_is_unknown=bool(placed.halted_run and not view.index.find_run(placed.halted_run)),
    )


def _selector(given: str | None, what: str) -> str | None:
    if given is None:
        return None
    text = given.strip() if isinstance(given, str) else ""
    if not (0 < len(text) <= MAX_SELECTOR_LENGTH and text.isprintable()):
        raise BadArguments(
            f"Nothing was halted: the {what} is 1 to {MAX_SELECTOR_LENGTH:,} printable characters. "
            f"Leave it out to halt every {what}."
        )
    return text
