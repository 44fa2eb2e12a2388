"""From each `data:` in the rule files to its values."""

import os
import weakref
from collections.abc import Iterable, Mapping

from wal_gateway.policy.data import formats
from wal_gateway.policy.data.declarations import Inline, source_name
from wal_gateway.policy.data.values import DataValue
from wal_gateway.policy.diagnostics import Position, Problems
from wal_gateway.policy.model import Source
from wal_gateway.policy.shapes import Entry

# Shared with any policy that is still in use, so a reload parses only what was edited.
_in_use = weakref.WeakValueDictionary[tuple[Source, str | None, str | None], DataValue]()


def load(
    files: Iterable[Entry], sources: Mapping[str, Source], folder: str, problems: Problems
) -> dict[str, DataValue | None]:
    """None stands for a value whose problem has been reported."""
    values: dict[str, DataValue | None] = {}
    declared: dict[str, Position] = {}
    for name, given in (pair for file in files for pair in file.get("data", ())):
        if (first := declared.setdefault(name.text, name.position)) is not name.position:
            message = f"the name `{name.text}` is already used at {first}"
            problems.add(name.position, message, "Rename one of them.")
        elif isinstance(given, Inline):
            known, value = len(problems), formats.from_yaml(given.node, problems)
            values[name.text] = DataValue(value) if len(problems) == known else None
        else:
            values[name.text] = (
                _from_file(given, sources, folder, problems) if given.sound else None
            )
    return values


def _from_file(
    entry: Entry, sources: Mapping[str, Source], folder: str, problems: Problems
) -> DataValue | None:
    name, column, key = source_name(entry), entry.text("column"), entry.text("key")
    file, at = os.path.join(folder, name), entry["file"].position
    if name not in sources:
        remedy = (
            "Correct the name, with its letter case and any hidden `.txt`, or put the file there."
        )
        problems.add(at, f"there is no file {file}", remedy)
        return None
    if name.lower().endswith(".csv") and column is None and key is None:
        remedy = "Name a column of its header: `column: iban` for a list, or `key: iban` for rows."
        problems.add(at, "a CSV file needs `column` or `key`", remedy)
        return None
    found = _in_use.get((sources[name], column, key))
    if found is None:
        value = formats.read(file, sources[name].text, column, key, problems)
        if value is not None:
            found = _in_use[sources[name], column, key] = DataValue(value)
    return found
