"""An agent's text and values as HTML that shows all of them, and does nothing else."""

import json
import re
import unicodedata
from collections.abc import Iterable
from html import escape

from markupsafe import Markup

from wal_gateway.records.values import Json, tags
from wal_gateway.text import is_hidden

_NAMED = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_WORD = re.compile(r"[^\W\d_]+")
_ADDRESS = re.compile(r"\w+(?:[.@-]\w+)*")
# Greek, Cyrillic, Armenian and Cherokee, and phonetic, full-width and mathematical Latin.
_LOOK_ALIKE = re.compile(
    "[\u0251\u0261\u0269\u0370-\u058f\u13a0-\u13ff\uff21-\uff5a\U0001d400-\U0001d7cb]"
)
# The small Greek and Cyrillic letters that can spell a whole Latin word.
_TWINS = re.compile(
    "[\u03b1\u03b9\u03bd\u03bf\u03c1\u0430\u0435\u043e\u0440\u0441\u0443\u0445"
    "\u0455\u0456\u0458\u04bb\u04cf\u0501\u051b\u051d]+"
)
_LATIN = re.compile("[A-Za-z]")
_LEFTWARD = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_LEFTWARD_WORDS = re.compile(f"{_LEFTWARD}+(?: {_LEFTWARD}+)*")
# Deeper boxes would leave a phone no width for what is in them.
_MAX_BOXES = 8
# Python will not print a much longer number in decimal.
_MAX_HEX_DIGITS = 3000


def text(given: object) -> Markup:
    """Isolated, so that right-to-left letters cannot reorder what stands around them."""
    return Markup(f"<bdi>{_marked(str(given))}</bdi>")


def value(tree: Json) -> Markup:
    """Each member has a box of its own, so no text can pass for structure or for another type."""
    return Markup(_value(tree, 0))


def _marked(given: str) -> str:
    if given.isascii() and given.isprintable():
        return escape(given)
    # Latin words with such letters in them, as in a forged address.
    shown = _ADDRESS.sub(_mark_look_alikes, escape(given))
    # One right-to-left letter would otherwise reverse the groups of an account number after it.
    shown = _LEFTWARD_WORDS.sub(r"<bdi>\g<0></bdi>", shown)
    return shown.translate({ord(each): _hidden(each) for each in set(given) if is_hidden(each)})


def _mark_look_alikes(address: re.Match[str]) -> str:
    if address[0].isascii() or not _LATIN.search(address[0]):
        return address[0]
    return _WORD.sub(_mark_if_forged, address[0])


def _mark_if_forged(word: re.Match[str]) -> str:
    if not (_LATIN.search(word[0]) or _TWINS.fullmatch(word[0])):
        return word[0]
    return _LOOK_ALIKE.sub(
        lambda letter: f'<mark class="alike" title="{_name(letter[0])}">{letter[0]}</mark>', word[0]
    )


def _hidden(character: str) -> str:
    if character in _NAMED:
        line_end = "<br>" if character == "\n" else ""
        return f'<span class="control">{_NAMED[character]}</span>{line_end}'
    return f'<mark class="hidden" title="{_name(character)}">U+{ord(character):04X}</mark>'


def _name(character: str) -> str:
    return unicodedata.name(character, "no name").lower()


def _value(tree: Json, depth: int) -> str:
    if type(tree) is str:
        return f'<bdi class="string">{_marked(tree)}</bdi>'
    if depth >= _MAX_BOXES and type(tree) in (list, dict):
        return (
            f'<span>{_type("as JSON")} <bdi class="json">{_marked(json.dumps(tree))}</bdi></span>'
        )
    if type(tree) is list:
        items = "".join([f"<li>{_value(item, depth + 1)}</li>" for item in tree])
        return f'<ul class="items">{items}</ul>' if items else _type("empty list")
    if type(tree) is not dict:
        word = {True: "true", False: "false"}[tree] if type(tree) is bool else tree
        return f'<span class="literal">{"null" if tree is None else word}</span>'
    if (tag := tags.tag_of(tree)) is None:
        return _members(tree.items(), depth + 1)
    return _tagged(tag, tree["v"], tree.get("type", tag), depth)


def _tagged(tag: str, content: Json, type_name: str, depth: int) -> str:
    if tag == "secret":
        return _type("secret: only its digest is kept")
    if tag == "map":
        return _members(content, depth + 1)
    if tag in ("str", "timedelta") or (tag == "int" and len(content) < _MAX_HEX_DIGITS):
        exact = tags.read_scalar(tag, content)
        if tag != "timedelta":
            return _value(exact, depth)
        content = str(exact)
    label = _type("bytes, as base64" if tag == "bytes" else type_name)
    if tag == "path":  # in quotes, since it may begin or end with a space
        return f"{_value(content, depth)} {label}"
    if tag in tags.SCALARS and type(content) is str:
        return f'<bdi class="literal">{_marked(content)}</bdi> {label}'
    return f"<div>{label} {_value(content, depth)}</div>"


def _members(pairs: Iterable[tuple[Json, Json]], depth: int) -> str:
    rows = []
    for key, member in pairs:
        is_name = type(key) is str and key.isidentifier()
        name = text(key) if is_name else _value(key, depth)
        rows.append(f"<dt>{name}</dt><dd>{_value(member, depth)}</dd>")
    return f'<dl class="members">{"".join(rows)}</dl>' if rows else _type("empty")


def _type(name: str) -> str:
    return f'<span class="type">{_marked(name)}</span>'
