"""YAML as a tree of text with positions. What a scalar means is up to the key that holds it."""

import re
from collections.abc import Iterator
from typing import Any

import attrs
from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from wal_gateway.policy.diagnostics import Position, Problems, character_name

MAX_DEPTH = 40

_QUOTE = "Put the whole value in single quotes."
_FALSE_SPACE = re.compile(r"[ -]*(?:[\w|.]+:)?([^\S\x00-\x7f])")
_DIRECTIVE = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+%")


@attrs.frozen
class Scalar:
    position: Position
    text: str
    # The quote or the block indicator; None for a plain scalar.
    style: str | None = None
    # The source lines that it spans.
    lines: tuple[str, ...] = ()

    @property
    def is_null(self) -> bool:
        return self.style is None and self.text in ("", "~", "null", "Null", "NULL")

    def position_of(self, offset: int) -> Position:
        """Where a character of the text is in the file, whatever the folding and the quoting."""
        wanted = [c for c in self.text[: offset + 1] if not c.isspace()]
        found, matched = self.position, 0
        for row, column, character in self._written():
            if matched < len(wanted) and character == wanted[matched]:
                matched += 1
                found = Position(found.file, self.position.line + row, column + 1, self.lines[row])
        return found if matched == len(wanted) else self.position

    def _written(self) -> Iterator[tuple[int, int, str]]:
        first = self.position.column - (self.style is None)
        if self.style in ("|", ">"):
            first = len(self.position.text)
        for row, line in enumerate(self.lines):
            for column in range(first if row == 0 else 0, len(line)):
                yield row, column, line[column]


@attrs.frozen(eq=False, repr=False)
class Items:
    position: Position
    items: list["Node"]


@attrs.frozen(eq=False, repr=False)
class Pairs:
    position: Position
    pairs: list[tuple[Scalar, "Node"]]


@attrs.frozen(eq=False, repr=False)
class Refused:
    """Stands for something that has been reported already."""

    position: Position


Node = Scalar | Items | Pairs | Refused


class _TooDeep(Exception):
    pass


class Parser:
    def __init__(self, file: str, text: str, problems: Problems) -> None:
        self._file, self._text, self._problems = file, text, problems
        self._lines = text.split("\n")
        self._events = YAML(typ="safe", pure=True).parse(text)
        self._reached = self._at(0, 0)

    def document(self) -> Node:
        if directive := _DIRECTIVE.match(self._text):
            at = self._at_index(directive.end() - 1)
            return self._refuse(at, "YAML directives are not allowed", "Remove this line.")
        try:
            return self._only_document()
        except MarkedYAMLError as error:
            return self._syntax_error(error)
        except ReaderError as error:
            at = self._at_index(error.position)
            message = f"the character U+{error.character:04X} is not allowed in YAML"
            return self._refuse(at, message, "Remove it, and save the file as UTF-8.")
        except (ValueError, OverflowError, AssertionError):  # ruamel's, for "\U99999999" and such
            return self._refuse(self._reached, "what follows is not valid YAML", _QUOTE)
        except _TooDeep as error:
            message = f"this is nested more than {MAX_DEPTH} levels deep"
            return self._refuse(error.args[0], message, "Flatten it.")

    def _only_document(self) -> Node:
        documents = [
            self._node(next(self._events), 0)
            for event in self._events
            if isinstance(event, events.DocumentStartEvent)
        ]
        documents = [each for each in documents if not (isinstance(each, Scalar) and each.is_null)]
        if not documents:
            message = "the file is empty, so it may be half-written"
            return self._refuse(self._at(0, 0), message, "Remove it, or write `version: 1` in it.")
        for extra in documents[1:]:
            message = "a second YAML document starts here"
            self._refuse(extra.position, message, "Move it to a file of its own.")
        return documents[0]

    def _node(self, event: Any, depth: int) -> Node:
        at = self._reached = self._at(event.start_mark.line, event.start_mark.column)
        if depth > MAX_DEPTH:
            raise _TooDeep(at)
        if isinstance(event, events.AliasEvent):
            return self._refuse(at, "YAML reads an unquoted `*` as an alias", _QUOTE)
        node: Node
        if isinstance(event, events.ScalarEvent):
            lines = tuple(self._lines[event.start_mark.line : event.end_mark.line + 1])
            node = Scalar(at, event.value, event.style or None, lines)
        elif isinstance(event, events.SequenceStartEvent):
            node = Items(at, list(self._children(depth)))
        else:
            node = Pairs(at, self._pairs(list(self._children(depth))))
        if event.ctag is not None:
            return self._refuse(at, "YAML reads an unquoted `!` as a tag, and drops it", _QUOTE)
        if event.anchor is not None:
            return self._refuse(at, "YAML reads an unquoted `&` as an anchor", _QUOTE)
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _pairs(self, nodes: list[Node]) -> list[tuple[Scalar, Node]]:
        pairs: dict[str, tuple[Scalar, Node]] = {}
        for key, value in zip(nodes[::2], nodes[1::2], strict=True):
            if isinstance(key, Items | Pairs):
                self._refuse(key.position, "a key must be text", _QUOTE)
            elif isinstance(key, Scalar) and key.text in pairs:
                self._refuse(
                    key.position,
                    f"the key `{key.text}` is repeated",
                    f"Merge it with the one on line {pairs[key.text][0].position.line}, or put "
                    "`- ` before it if it starts a new entry.",
                )
            elif isinstance(key, Scalar):
                if isinstance(value, Scalar) and value.is_null and not value.text:
                    value = Scalar(key.position, "")  # YAML places it at the next token
                pairs[key.text] = key, value
        return list(pairs.values())

    def _syntax_error(self, error: Any) -> Node:
        mark = error.problem_mark or error.context_mark
        if re.search("flow|quoted|simple key|alias|tag", error.context or ""):
            mark = error.context_mark or mark
        at = self._at(mark.line, mark.column)
        message = f"this is not valid YAML: {error.problem or error.context}"
        # A key that such a space has spoilt reads as text, so YAML stumbles a line later.
        for line in range(max(mark.line - 1, 0), min(mark.line + 1, len(self._lines))):
            if space := _FALSE_SPACE.match(self._lines[line]):
                message = f"this is {character_name(space[1])}, which YAML does not take as a space"
                return self._refuse(self._at(line, space.start(1)), message, "Type a plain space.")
        return self._refuse(at, message, _remedy(at, f"{error.context} {error.problem}"))

    def _refuse(self, at: Position, message: str, suggestion: str) -> Refused:
        self._problems.add(at, message, suggestion)
        return Refused(at)

    def _at(self, line: int, column: int) -> Position:
        return Position(self._file, line + 1, column + 1, "".join(self._lines[line : line + 1]))

    def _at_index(self, index: int) -> Position:
        start = self._text.rfind("\n", 0, index) + 1
        return self._at(self._text.count("\n", 0, index), index - start)


def _remedy(at: Position, complaint: str) -> str:
    if at.text.startswith("```"):
        return "Remove the Markdown fence from around the rules."
    if "'\\t'" in complaint:
        return "Use spaces, not tabs."
    if "escape" in complaint:
        return "Use single quotes, in which a backslash is only a backslash. In a path, write `/`."
    if "quoted scalar" in complaint:
        return "Close the quote that opens here."
    if "flow" in complaint and "node" not in complaint:
        return "Close the bracket that opens here, and quote items that hold punctuation."
    if "simple key" in complaint:
        return "Write `key: value`, with a space after the colon."
    if ": " in at.text[: at.column - 1] or re.search("alias|tag|anchor|any token", complaint):
        return _QUOTE
    return "Line it up with the other keys of its entry, and quote a value that holds `: `."
