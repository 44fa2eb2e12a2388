"""Showing someone else's text to a person."""

import re
from collections.abc import Iterable

# Letters and marks that draw nothing. Unicode calls them printable, and they can hide a message.
_BLANK = "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
_HIDDEN = re.compile(f"[{_BLANK}\U000e0100-\U000e01ef]")


def visible(text: str) -> str:
    """Control, invisible and direction-changing characters become escapes such as `\\u202e`."""
    if text.isprintable() and (text.isascii() or not _HIDDEN.search(text)):
        return text
    return text.translate({ord(each): _escape(each) for each in set(text) if is_hidden(each)})


def is_hidden(character: str) -> bool:
    return not character.isprintable() or _HIDDEN.match(character) is not None


def _escape(character: str) -> str:
    return character.encode("unicode_escape").decode()


def closest(word: str, choices: Iterable[str]) -> str | None:
    import difflib

    folded = {choice.casefold(): choice for choice in sorted(choices)}
    found = difflib.get_close_matches(word.casefold()[:200], folded, n=1)
    return folded[found[0]] if found else None


def did_you_mean(word: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """A sentence that names the closest choice. If none is close: `otherwise`, or all of them."""
    choices = list(choices)
    if near := closest(word, choices):
        return f"Did you mean `{near}`?"
    return otherwise or f"Use {listed(choices)}."


def listed(words: Iterable[str], conjunction: str = "or") -> str:
    *first, last = (f"`{word}`" for word in words)
    return f"{', '.join(first)} {conjunction} {last}" if first else last
