"""Edits of a JSON text that leave every other character of it as it was.

A place is the keys and indexes that lead to a value. The text must be valid JSON.
"""

import json
import re

import attrs

Place = tuple[str | int, ...]

_SPACE = re.compile(r"[ \t\r\n]*")
_decode = json.JSONDecoder().raw_decode


@attrs.frozen
class _Member:
    key: str | int
    start: int  # of its key, if it has one
    value_start: int
    end: int


def text_at(text: str, place: Place) -> str:
    member = _find(text, place)
    return text[member.value_start : member.end]


def replace(text: str, place: Place, new_text: str) -> str:
    member = _find(text, place)
    return text[: member.value_start] + new_text + text[member.end :]


def assign(text: str, place: Place, value: object) -> str:
    return replace(text, place, _written(text, value, _margin(text, _find(text, place).start)))


def append(text: str, place: Place, key: str | None, value: object) -> str:
    """Add a last member to an object, or with no key to an array."""
    holder = _find(text, place)
    members = _members(text, holder)
    label = "" if key is None else f"{json.dumps(key)}: "
    if members:
        last = members[-1]
        before = text[: last.start]
        gap = before[len(before.rstrip()) :]
        added = _written(text, value, _margin(text, last.start))
        return f"{text[: last.end]},{gap}{label}{added}{text[last.end :]}"
    outer = _margin(text, holder.start)
    inner = outer + (_indent(text) or "")
    start, end = (_line_end(text) + each if _indent(text) else "" for each in (inner, outer))
    added = f"{start}{label}{_written(text, value, inner)}{end}"
    return text[: holder.value_start + 1] + added + text[holder.end - 1 :]


def remove(text: str, place: Place) -> str:
    holder, member = _find(text, place[:-1]), _find(text, place)
    members = _members(text, holder)
    at = members.index(member)
    if at:
        return text[: members[at - 1].end] + text[member.end :]
    if len(members) > 1:
        return text[: member.start] + text[members[1].start :]
    return text[: holder.value_start + 1] + text[holder.end - 1 :]


def _find(text: str, place: Place) -> _Member:
    start = _skip(text, 0)
    found = _Member("", start, start, len(text.rstrip()))
    for key in place:
        # Of two members with one key, readers take the last.
        found = {member.key: member for member in _members(text, found)}[key]
    return found


def _members(text: str, holder: _Member) -> list[_Member]:
    members: list[_Member] = []
    at = _skip(text, holder.value_start + 1)
    while at < holder.end - 1:
        start, key = at, len(members)
        if text[holder.value_start] == "{":
            key, at = _decode(text, at)
            at = _skip(text, _skip(text, at) + 1)
        end = _decode(text, at)[1]
        members.append(_Member(key, start, at, end))
        at = _skip(text, _skip(text, end) + 1)
    return members


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _margin(text: str, at: int) -> str:
    start = text.rfind("\n", 0, at) + 1
    return text[start : _skip(text, start)]


def _line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _indent(text: str) -> str | None:
    """None for a text that has members, all on one line."""
    if indented := re.search(r'\n([ \t]+)"', text):
        return indented[1]
    return None if '"' in text and "\n" not in text.strip() else "  "


def _written(text: str, value: object, margin: str) -> str:
    lines = json.dumps(value, indent=_indent(text), ensure_ascii=False)
    return lines.replace("\n", _line_end(text) + margin)
