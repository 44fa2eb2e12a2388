"""From the text of a JSON, YAML or CSV file to a value. What could be misread is refused."""

import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from wal_gateway.policy import shapes, yaml_pitfalls
from wal_gateway.policy.data.values import Row
from wal_gateway.policy.diagnostics import Position, Problems, character_name
from wal_gateway.policy.document import MAX_DEPTH, Items, Node, Pairs, Parser, Scalar
from wal_gateway.text import did_you_mean, listed

# The header may have a title and notes above it.
_HEADER_WITHIN = 20
# Characters that nobody sees in a list, and that make an item differ from what it looks like.
_UNSEEN = re.compile(
    "[\0-\x08\x0e-\x1f\x7f\xa0\xad\u2007\u200b\u200e\u200f\u202a-\u202f\u2060\ufeff\ufffd\ud800-\udfff]"
)
_SPREADSHEET = re.compile(r'[0-9]([.,][0-9]+)?E\+[0-9]+|=".*"|#[A-Z/0]+[!?]|#N/A')
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_CHANGED_AS_A_NUMBER = re.compile(r"\+[0-9]+|[0-9]+[eE][0-9]+|[-+]?\.(inf|nan)", re.IGNORECASE)
# One item of a YAML list that is surely text, or surely a whole number. The parser reads about
# 10,000 items a second, so a file of nothing else is read without it.
_SIMPLE_ITEM = re.compile(
    r"""- +(?:"([ !#-\[\]-~]*)"|'([ -&(-~]*)'|([1-9][0-9]{0,17})"""
    r"|((?!(?i:true|false|null) *$)(?:[A-Za-z]|[0-9][\w.+-]*@)[\w@.+/-]*)) *",
    re.ASCII,
)


class BadData(Exception):
    """Its arguments are the line, what is wrong, and the remedy."""


def read(
    file: str, text: str, column: str | None, key: str | None, problems: Problems
) -> Any | None:
    """None once a problem has been reported."""
    known, wanted = len(problems), [name for name in (key, column) if name is not None]
    text = unicodedata.normalize("NFC", text)
    try:
        if not text.strip():
            raise BadData(1, "the file is empty, so it may be half-written", "Fill it in.")
        if file.lower().endswith(".csv"):
            return _arranged(_csv_rows(text, wanted, column is None), column, key)
        value = _json(text) if file.lower().endswith(".json") else _yaml(file, text, problems)
        if len(problems) > known:
            return None
        return _arranged(_records(value, wanted), column, key) if wanted else value
    except BadData as bad:
        line, message, remedy = bad.args
        shown = "".join(text.split("\n", line)[line - 1 : line])
        problems.add(Position(file, line, 1, shown), message, remedy)
        return None


def from_yaml(node: Node, problems: Problems) -> Any:
    _check_yaml(node, problems)
    return shapes.value_of(node)


def _check_yaml(node: Node, problems: Problems, *, is_key: bool = False) -> None:
    if isinstance(node, Pairs):
        for key, value in node.pairs:
            _check_yaml(key, problems, is_key=True)
            _check_yaml(value, problems)
    elif isinstance(node, Items):
        for item in node.items:
            if isinstance(item, Scalar) and item.is_null:
                remedy = "Remove it, or put it in quotes if it starts with `#` or is `null`."
                problems.add(item.position, "this item is empty", remedy)
            _check_yaml(item, problems)
    elif isinstance(node, Scalar):
        if why := _unseen(node.text):
            problems.add(node.position, why, "Retype it.")
        elif node.style is not None:
            return
        elif len(node.lines) > 1:
            message = "YAML joins these lines into one value"
            problems.add(node.position, message, "Start each item with `- `, at the same depth.")
        elif re.match("[\xab\u2018-\u201f]", node.text):
            message = f"`{node.text}` has curly quotes, which YAML takes as part of the text"
            problems.add(node.position, message, "Type straight quotes instead.")
        elif not is_key and _CHANGED_AS_A_NUMBER.fullmatch(node.text):
            message = f"`{node.text}` would be read as a number, and lose its spelling"
            problems.add(node.position, message, "Put it in quotes, or write plain digits.")


def _yaml(file: str, text: str, problems: Problems) -> Any:
    lines = [line for line in text.split("\n") if line.strip(" ") and line[0] != "#"]
    items = [*itertools.takewhile(bool, map(_SIMPLE_ITEM.fullmatch, lines[lines[:1] == ["---"] :]))]
    if items and len(items) == len(lines) - (lines[0] == "---"):
        return [int(each[3]) if each[3] else each[each.lastindex or 0] for each in items if each]
    node = Parser(file, text, problems).document()
    yaml_pitfalls.report(node, problems, ("data",))
    return from_yaml(node, problems)


def _json(text: str) -> Any:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            seen: set[str] = set()
            name = next(k for k, _ in pairs if k in seen or seen.add(k))  # type: ignore[func-returns-value]
            raise BadData(_line_of(name, text), f"the key `{name}` is repeated", "Keep one.")
        return found

    def refuse(word: str) -> None:
        raise BadData(_line_of(word, text), f"`{word}` is not a number", "Remove it.")

    def check(value: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(value, str) and (why := _unseen(value)):
            raise BadData(_line_of(value, text), why, "Retype it.")
        if isinstance(value, list | dict):
            for member in itertools.chain(*value.items()) if isinstance(value, dict) else value:
                check(member, depth + 1)

    try:
        value = json.loads(
            text, parse_float=Decimal, parse_constant=refuse, object_pairs_hook=mapping
        )
        check(value, 0)
    except json.JSONDecodeError as error:
        remedy = "JSON has one value, with straight double quotes, no comments and no last comma."
        raise BadData(error.lineno, f"this is not valid JSON: {error.msg}", remedy) from None
    except (ValueError, ArithmeticError):
        raise BadData(1, "a number in this file is too long", "Put it in quotes.") from None
    except RecursionError:
        message = f"this is nested more than {MAX_DEPTH} levels deep"
        raise BadData(1, message, "Flatten it.") from None
    if value is None:
        raise BadData(1, "the file holds only `null`", "Write `[]` for an empty list.")
    return value


def _line_of(part: str, text: str) -> int:
    return text.count("\n", 0, max(text.rfind(part), 0)) + 1


def _unseen(text: str) -> str | None:
    found = _UNSEEN.search(text)
    return found and f"a value has {character_name(found[0])}, so it is not what it looks like"


_Rows = Iterator[tuple[int, dict[str, Any]]]


def _records(value: Any, wanted: Sequence[str]) -> _Rows:
    if not isinstance(value, list) or not all(isinstance(row, dict) for row in value):
        raise BadData(1, "`column` and `key` need a list of mappings", "Remove them.")
    for number, row in enumerate(value, 1):
        for name in (name for name in wanted if name not in row):
            remedy = did_you_mean(name, row, "Add it.")
            raise BadData(1, f"item {number} has no field `{name}`", remedy)
        yield 1, row


def _csv_rows(text: str, wanted: Sequence[str], keeps_all: bool) -> _Rows:
    start, delimiter, header = _csv_header(text, wanted)
    folded = [name.casefold() for name in header]
    names = [
        next((w for w in wanted if w.casefold() == f), n)
        for n, f in zip(header, folded, strict=True)
    ]
    kept = [(at, name) for at, name in enumerate(names) if name in wanted or (keeps_all and name)]
    for name in (name for _, name in kept if folded.count(name.casefold()) > 1):
        raise BadData(start, f"two columns are named `{name}`", "Rename one of them.")
    last = None
    for line, cells in _csv_cells(text, delimiter):
        if line <= start or not any(cells) or cells == header:
            continue
        if len(cells) <= kept[-1][0] or any(cells[len(header) :]):
            raise BadData(
                line,
                f"this row has {len(cells)} of the header's {len(header)} columns"
                if len(cells) < len(header)
                else "this row has more columns than the header",
                f"Complete or remove it, and put quotes around a value that holds `{delimiter}`.",
            )
        for at, name in kept:
            if why := _unseen(cells[at]):
                raise BadData(line, why, "Retype it.")
            if name in wanted and "\n" in cells[at]:
                raise BadData(line, f"this `{name}` has several lines", "Close its quotes.")
            if _SPREADSHEET.fullmatch(cells[at]):
                message = f"`{cells[at]}` is what a spreadsheet made of a value"
                raise BadData(line, message, "Format the column as text, and enter it again.")
        last = line, cells
        yield line, Row({name: cells[at] for at, name in kept})
    if last and len(header) > 1 and _TOTAL.fullmatch(next(filter(None, last[1]))):
        message = "the last row looks like a spreadsheet's total"
        raise BadData(last[0], message, "Remove it, or move it up if it is an item.")


def _csv_header(text: str, wanted: Sequence[str]) -> tuple[int, str, list[str]]:
    """Its line, the delimiter and the names. It is the first row that has the wanted columns."""
    top = "\n".join(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN])
    rows = [
        (line, delimiter, cells)
        for delimiter in ",;\t|"
        for line, cells in _csv_cells(top, delimiter, strict=False)
    ]
    rows.sort(key=lambda row: (row[0], -len(row[2])))
    for row in rows:
        if {name.casefold() for name in wanted} <= {cell.casefold() for cell in row[2]}:
            return row
    line, _, cells = next((row for row in rows if any(row[2])), (1, "", []))
    missing = [name for name in wanted if name.casefold() not in map(str.casefold, cells)]
    remedy = did_you_mean(missing[0], cells, "Start the file with a line that names its columns.")
    raise BadData(line, f"the header has no column {listed(missing)}", remedy)


def _csv_cells(
    text: str, delimiter: str, *, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        remedy = "Close the quotes, with nothing after them, and double a quote within a value."
        raise BadData(line, f"this is not valid CSV: {error}", remedy) from None


def _arranged(rows: _Rows, column: str | None, key: str | None) -> Any:
    if key is None:
        return [row[column] for _, row in rows if column and row[column] not in ("", None)]
    table: dict[str, Any] = {}
    for line, row in rows:
        if isinstance(row[key], list | dict) or row[key] in ("", None):
            raise BadData(line, f"a row has no text or number as its `{key}`", "Fill it in.")
        value = row if column is None else row[column]
        if table.setdefault(name := str(row[key]), value) != value:
            raise BadData(line, f"two rows that differ have the `{key}` `{name}`", "Keep one.")
    return table
