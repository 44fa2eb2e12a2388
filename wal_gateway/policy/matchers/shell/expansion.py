"""From a word as it is written to the words that a program gets."""

import re
from collections.abc import Callable, Iterator, Sequence

import attrs

from wal_gateway.policy.matchers.shell.disk import Disk
from wal_gateway.policy.matchers.shell.model import Certainty, Word
from wal_gateway.policy.matchers.shell.syntax import (
    ASSIGNMENT,
    CannotRead,
    RawWord,
    Substitution,
    Text,
    Variable,
    bare,
)

MAX_WORDS = 1000
MAX_WORD_CHARS = 2**16

_BRACES = re.compile(r"([^{]*+)\{(?:([^{},]*+,[^{}]*+)|(0|[1-9][0-9]{0,3})\.\.([1-9][0-9]{0,3}))\}")
_WILDCARD = re.compile(r"[*?]|\[.*\]", re.DOTALL)
_ANY_WORDS = Word("", "words")


@attrs.frozen
class Expander:
    disk: Disk
    folder: str
    value_of: Callable[[Variable | Substitution], Sequence[Word]]

    def words(self, word: RawWord) -> list[Word]:
        found: list[Word] = []
        for each in _brace_lists(word):
            found += self._fields(each)
            if len(found) > MAX_WORDS:
                raise CannotRead("too many words")
        return found

    def text(self, word: RawWord) -> Word:
        """As in an assignment, where nothing is split and no glob is expanded."""
        pieces = [piece for pieces, _ in self._pieces(word) for piece in pieces]
        if len(pieces) == 1 and pieces[0].found:
            return _ANY_WORDS
        return _joined(pieces)

    def _pieces(self, word: RawWord) -> Iterator[tuple[Sequence[Word], str]]:
        """Each with how it is treated: `quoted`, `bare`, or `split` for an unquoted expansion."""
        start = bare(word)
        if start.startswith("~/") or (start == "~" and len(word) == 1):
            yield [Word(self.disk.home() or "~")], "quoted"
            word = (Text(start[1:], False), *word[1:])
        elif start.startswith("~"):
            yield [Word("", "unknown")], "quoted"
        for part in word:
            if not isinstance(part, Text):
                yield self.value_of(part), "quoted" if part.quoted else "split"
            elif not part.quoted and ASSIGNMENT.match(start) and re.search("[=:]~", part.text):
                yield [Word("", "unknown")], "quoted"
            else:
                yield [Word(part.text)], "quoted" if part.quoted else "bare"

    def _fields(self, word: RawWord) -> list[Word]:
        pieces = [each for each in self._pieces(word) if each != ([Word("")], "bare")]
        values = [value for each, _ in pieces for value in each]
        if any(value.found for value in values):
            rest = [value for value in values if not value.found and value != Word("")]
            return [_ANY_WORDS] if rest else [value for value in values if value.found]
        if not all(value.is_known for value in values):
            is_split = any(
                (how == "split" and value.certainty != "number")
                or (how == "bare" and _WILDCARD.search(value.text))
                for each, how in pieces
                for value in each
            )
            return [_ANY_WORDS if is_split else _joined(values)]
        fields: list[list[tuple[str, bool]]] = [[]]
        for [value], how in pieces:
            first, *others = re.split("[ \t\n]+", value.text) if how == "split" else [value.text]
            if how == "split" and "\\" in value.text:
                return [_ANY_WORDS]
            fields[-1].append((first, how == "quoted"))
            fields += [[(other, False)] for other in others]
        if len(fields) > MAX_WORDS:
            raise CannotRead("too many words")
        kept = (field for field in fields if any(text or quoted for text, quoted in field))
        return [word for field in kept for word in self._globbed(field)]

    def _globbed(self, field: list[tuple[str, bool]]) -> list[Word]:
        text = _joined([Word(text) for text, _ in field]).text
        active = "".join("q" if quoted else text for text, quoted in field)
        if not _WILDCARD.search(active):
            return [Word(text)]
        if not self.disk.is_at_hand:
            return [Word(text, "glob")]
        # Shells and their versions differ on these.
        if (
            "**" in active
            or re.search(r"\[\^|\[[:.=]", active)
            or ("[" in active and active != text)
        ):
            return [_ANY_WORDS]
        pattern = "".join(re.sub(r"[*?\[]", r"[\g<0>]", t) if quoted else t for t, quoted in field)
        names = self.disk.glob(self.folder, pattern)
        return [_ANY_WORDS] if names is None else [Word(name) for name in names or [text]]


def _joined(pieces: Sequence[Word]) -> Word:
    if sum(len(piece.text) for piece in pieces) > MAX_WORD_CHARS:
        raise CannotRead("a word that is too long")
    kinds = {piece.certainty for piece in pieces} - {"known"}
    certainty: Certainty = "unknown" if kinds - {"number"} else "number" if kinds else "known"
    return Word("".join(piece.text for piece in pieces), certainty)


def _brace_lists(word: RawWord, depth: int = 0) -> Iterator[RawWord]:
    outline = "".join(p.text if isinstance(p, Text) and not p.quoted else "q" for p in word)
    inside = outline.partition("{")[2].rpartition("}")[0]
    if "," not in inside and ".." not in inside:
        yield word
        return
    at, part = next(
        (at, p)
        for at, p in enumerate(word)
        if isinstance(p, Text) and not p.quoted and "{" in p.text
    )
    found = _BRACES.match(part.text)
    # Bash reads `$a{b,c}` as `$ab $ac`.
    if not found or depth > 4 or any(not isinstance(each, Text) for each in word):
        raise CannotRead("a brace list that is nested or long, or has quotes or expansions")
    low, high = sorted((int(found[3] or 0), int(found[4] or 0)))
    numbers = range(low, high + 1)[:: -1 if found[3] and int(found[3]) > low else 1]
    for choice in found[2].split(",") if found[2] else map(str, numbers):
        text = Text(found[1] + choice + part.text[found.end() :], False)
        yield from _brace_lists((*word[:at], text, *word[at + 1 :]), depth + 1)
