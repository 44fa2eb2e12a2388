"""`wal-gateway show`."""

import datetime
from collections.abc import Mapping
from typing import Any

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import as_text, count, say, table
from wal_gateway.queries.describe import deliberate, is_hold, narrate

Fields = Mapping[str, Any]


def show(action_id: o.ActionId, *, common: o.Common) -> None:
    """Tell one action's story, with its arguments and result."""
    from wal_gateway.store.keyfile import MissingKeys

    with common.open_desk() as desk:
        try:
            story = desk.ask("show", action_id=action_id)
        except MissingKeys as error:
            output.complain(f"Values are left out. {error}")
            story = desk.ask("show", action_id=action_id, with_values=False)
    if common.json:
        output.print_json(story)
    else:
        _print_action(story)


def _print_action(story: Fields) -> None:
    say(f"Action {story['id']}: {story['tool']}", bold=True)
    standing = [story["state"], story["outcome"], story["disposition"]]
    facts = {
        "state": ", ".join(word for word in standing if word not in (None, "none", "unknown")),
        "run": story["run_id"],
        "principal": story["principal"],
        "target": story["target"],
        "idempotency key": story["idempotency_key"],
        "repeats": deliberate(story["records"][0]),
        "has held": count(held, "call") if (held := sum(map(is_hold, story["records"]))) else None,
    }
    for name, label in (("args", "arguments"), ("result", "result")):
        if story.get(name) is not None:
            facts[label] = as_text(story[name])
    for name, fact in facts.items():
        if fact is not None:
            say(f"  {name:<16} {fact}")
    say()
    notes = story.get("notes", {})
    table(
        ("SEQ", "TIME (UTC)", "RECORD", "WHAT HAPPENED"),
        (
            (record["seq"], _time(record), record["kind"], narrate(record, notes))
            for record in story["records"]
        ),
    )
    if advice := _advice(story):
        say()
        say(advice)


def _time(record: Fields) -> str:
    moment = datetime.datetime.fromtimestamp(record["unix_millis"] / 1000, datetime.UTC)
    return moment.replace(tzinfo=None).isoformat(" ", "milliseconds")


def _advice(story: Fields) -> str | None:
    if story["disposition"] == "awaiting_approval":
        return f"Answer with `wal-gateway approve {story['id']}` or `reject {story['id']}`."
    if story["disposition"] == "rejected":
        return f"Until the request expires, `wal-gateway approve {story['id']}` overturns this."
    if story["holding"]:
        return (
            "The tool raised, but may have acted first. Look for its effect, and then run "
            f"`wal-gateway resolve {story['id']} --applied` or `--not-applied`. If its errors "
            "never have an effect, say so with `no_effect_on=` or the policy's `errors: no_effect`."
        )
    if story["state"] == "started_unknown" and story["disposition"] != "abandoned":
        return (
            "Unless it is still running, look for its effect, by its idempotency key if the "
            f"service keeps that. Then run `wal-gateway resolve {story['id']} --applied` or "
            "`--not-applied`."
        )
    return None
