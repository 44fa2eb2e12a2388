"""What a decision read of its run's successes, results and attributes, as sentences."""

from collections.abc import Mapping
from typing import Any

from wal_gateway.records import values

_MOST_ACTIONS = 10
_LONGEST_ATTRIBUTES = 500


def history_notes(read: Mapping[str, Any]) -> list[str]:
    """`read` is a recalled decision's. Where there was no answer, the rule's finding says why."""
    notes = [
        f"{count:,} {'call' if count == 1 else 'calls'} of {glob} had succeeded."
        for glob, count in read.get("succeeded", {}).items()
    ]
    if answers := [each for each in read.get("results", {}).values() if isinstance(each, list)]:
        ids = [str(id) for id in sorted({id for sources in answers for id, _ in sources})]
        more = f" and {len(ids) - _MOST_ACTIONS:,} more" if ids[_MOST_ACTIONS:] else ""
        named = f"action{'s' * (len(ids) > 1)} {', '.join(ids[:_MOST_ACTIONS])}{more}"
        notes.append(
            f"Rules read the result of {named}." if ids else "No remembered result fitted."
        )
    if found := sum(answer is True for answer in read.get("trusted_fields", {}).values()):
        notes.append(f"{found:,} {'value was' if found == 1 else 'values were'} in trusted fields.")
    if isinstance(seq := read.get("attributes", {}).get("record"), int):
        tree = values.displayable(values.to_tree(read["values"][str(seq)]))
        text = values.dump(tree).decode(errors="replace")
        shown = text[:_LONGEST_ATTRIBUTES] + "…" * bool(text[_LONGEST_ATTRIBUTES:])
        notes.append(f"The run's attributes were {shown}." if seq else "The run had no attributes.")
    return notes
