"""`wal-gateway show`."""

from typing import TYPE_CHECKING

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import advise, as_text, count, say, table
from wal_gateway.cli.render import exact_time

if TYPE_CHECKING:
    from wal_gateway.queries.actions import ActionRecords


def show(action_id: o.ActionId, *, common: o.Common) -> None:
    """Tell one action's story, with its arguments and result."""
    from wal_gateway.queries import actions
    from wal_gateway.store.keyfile import MissingKeys

    with common.open_queries() as queries:
        try:
            action = queries.ask(actions.show, action_id=action_id)
        except MissingKeys as error:
            output.complain(f"Values are left out. {error}")
            action = queries.ask(actions.show, action_id=action_id, with_values=False)
    common.print(action, _print_action)


def _print_action(action: "ActionRecords") -> None:
    from wal_gateway.queries.describe import deliberate, is_hold, narrate

    say(f"Action {action.id}: {action.tool}", bold=True)
    disposition = "expired" if action.standing == "expired" else action.disposition
    words = [action.state, action.outcome, disposition]
    facts = {
        "state": ", ".join(word for word in words if word not in (None, "none", "unknown")),
        "run": action.run_id,
        "principal": action.principal,
        "target": action.target,
        "idempotency key": action.idempotency_key,
        "repeats": deliberate(action.records[0]),
        "has held": count(held, "call") if (held := sum(map(is_hold, action.records))) else None,
    }
    for name, label in (("args", "arguments"), ("result", "result")):
        if (value := getattr(action, name, None)) is not None:
            facts[label] = as_text(value)
    for name, fact in facts.items():
        if fact is not None:
            say(f"  {name:<16} {fact}")
    for number, origin in enumerate(getattr(action, "origins", ())):
        say(f"  {'' if number else 'origins':<16} {origin.argument}: {origin.text}")
    say()
    notes = getattr(action, "notes", {})
    table(
        ("SEQ", "TIME (UTC)", "RECORD", "WHAT HAPPENED"),
        (
            (it["seq"], exact_time(it["unix_millis"]), it["kind"], narrate(it, notes))
            for it in action.records
        ),
    )
    if advice := _advice(action):
        say()
        advise(advice)


def _advice(action: "ActionRecords") -> str | None:
    if action.standing == "waiting":
        return f"Answer with `wal-gateway approve {action.id}` or `reject {action.id}`."
    if action.disposition == "rejected":
        return f"Until the request expires, `wal-gateway approve {action.id}` overturns this."
    if action.holding:
        return (
            "The tool raised, but may have acted first. Look for its effect, and then run "
            f"`wal-gateway resolve {action.id} --applied` or `--not-applied`. If its errors "
            "never have an effect, say so with `no_effect_on=` or the policy's `errors: no_effect`."
        )
    if action.state == "started_unknown" and action.disposition != "abandoned":
        return (
            "Unless it is still running, look for its effect, by its idempotency key if the "
            f"service keeps that. Then run `wal-gateway resolve {action.id} --applied` or "
            "`--not-applied`."
        )
    return None
