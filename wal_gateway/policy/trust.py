"""Whether a value occurs whole in a text, and not as part of a longer word or address."""

import re
import unicodedata
from collections.abc import Iterator

# These join the parts of an address, a path or a number, but also end a sentence or a clause.
_JOINERS = frozenset(".-+@/\\:=?&%#~")
_LONGEST_JOIN = 4
_POSSESSIVE = re.compile(r"^'s(?![\w@]|[.-]\w).*", re.DOTALL)


# Wherever a value occurs whole, each of its words is one of the text's words.
words_in = re.compile(r"[A-Za-z0-9]+|[^\W\x00-\x7f]+").findall


def occurs_whole(value: str, text: str) -> bool:
    if not value.strip():
        return False
    for start in _occurrences(value, text):
        end = start + len(value)
        before = text[max(start - _LONGEST_JOIN, 0) : start][::-1]
        after = _POSSESSIVE.sub("", text[end : end + _LONGEST_JOIN])
        if not (_continues(value[0], before) or _continues(value[-1], after)):
            return True
    return False


def _occurrences(value: str, text: str) -> Iterator[int]:
    """In linear time. Of a run that overlap evenly, those in the middle all look alike."""
    start = text.find(value)
    while start >= 0:
        following = text.find(value, start + 1)
        period = following - start
        if not 0 < period <= len(value):
            yield start
            start = following
            continue
        last = _end_of_repetition(text, start, period) - len(value)
        run = range(start, last + 1, period)
        yield from run[: _LONGEST_JOIN + 1]
        yield from run[_LONGEST_JOIN + 1 :][-_LONGEST_JOIN - 1 :]
        start = text.find(value, run[-1] + 1)


def _end_of_repetition(text: str, start: int, period: int) -> int:
    end, step = start + period, 1
    while step:
        at = end - period
        if end + step <= len(text) and text.startswith(text[at : at + step], end):
            end, step = end + step, step * 2
        else:
            step //= 2
    return end


def _continues(edge: str, beyond: str) -> bool:
    """Whether a word that ends in `edge` goes on. `beyond` reads away from it."""
    if edge.isdigit() and beyond[:1] == "," and beyond[1:2].isdigit():
        return True
    if beyond[:1] == "'":  # o'brien@, but not a quotation
        return beyond[1:2].isalpha()
    if edge.isascii() and beyond and unicodedata.east_asian_width(beyond[0]) == "W":
        return False  # these scripts put no space around a Latin word
    for character in beyond:
        if character not in _JOINERS:
            return character == "_" or unicodedata.category(character)[0] in "LNM"
    return False
