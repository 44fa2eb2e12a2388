"""The shape of an entry of `data:`, and the files that such entries name."""

import functools
import re
from typing import Any

import attrs

from wal_gateway.policy import shapes
from wal_gateway.policy.diagnostics import Problems
from wal_gateway.policy.document import Node, Pairs, Parser, Scalar
from wal_gateway.policy.model import DATA_FOLDER
from wal_gateway.policy.shapes import Key, Schema, Struct, text

_ENDING = r"\.([Cc][Ss][Vv]|[Jj][Ss][Oo][Nn]|[Yy][Aa]?[Mm][Ll])$"
_BELOW = r"^(?!/|~|.*\\|(.*/)?\.\./)[^\x00-\x1f]+" + _ENDING
_COLUMN = text("a column's name", is_name=True)
_FILE = Struct(
    "a data file",
    {
        "file": Key(
            text(
                "a .csv, .json or .yaml file in the `data` folder",
                _BELOW,
                "Put the file in a folder named `data` beside the rules, and give its name there, "
                "with `/` between folders.",
                is_name=True,
            ),
            "A .csv, .json or .yaml file in the policy's `data` folder.",
            required=True,
        ),
        "column": Key(_COLUMN, "Take only this column of each row."),
        "key": Key(_COLUMN, "Make a mapping, with this column as its keys."),
    },
    synonyms={"field": "column", "value": "column", "by": "key", "id": "key"},
)


@attrs.frozen(eq=False, repr=False)
class Inline:
    node: Node


class Declaration:
    """A mapping with the key `file` is read as an Entry, and any other value as Inline."""

    def read(self, node: Node, name: str, problems: Problems) -> Any:
        if isinstance(node, Scalar) and node.is_null:
            problems.add(node.position, f"`{name}` has no value", "Write `[]` for an empty list.")
            return None
        return _FILE.read(node, name, problems) if _means_a_file(node) else Inline(node)

    def schema(self) -> Schema:
        has_file = {"type": "object", "required": ["file"]}
        given = {"not": {"type": "null"}}
        return {"if": has_file, "then": _FILE.schema(), "else": {**given, "items": given}}


def _means_a_file(node: Node) -> bool:
    """Also if `file` is misspelt, as that would leave a mapping in which nothing is found."""
    if not isinstance(node, Pairs):
        return False
    others = [value for key, value in node.pairs if key.text not in _FILE.keys]
    if len(others) == 1 and isinstance(others[0], Scalar) and re.search(_ENDING, others[0].text):
        return True
    return any(key.text == "file" for key, _ in node.pairs)


def source_name(entry: shapes.Entry) -> str:
    return DATA_FOLDER + str(entry["file"].text).removeprefix("./").removeprefix(DATA_FOLDER)


@functools.lru_cache(maxsize=64)
def files_named_in(rules: str) -> frozenset[str]:
    """What is wrong with the rule file is left for the loader to report."""
    top, ignored = Parser("", rules, Problems()).document(), Problems()
    sections = [v for k, v in top.pairs if k.text == "data"] if isinstance(top, Pairs) else []
    nodes = [node for each in sections if isinstance(each, Pairs) for _, node in each.pairs]
    entries = (_FILE.read(node, "", ignored) for node in nodes if _means_a_file(node))
    return frozenset(source_name(entry) for entry in entries if entry and "file" in entry)
