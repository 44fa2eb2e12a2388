"""The grammar of durations, for rule files, conditions and commands."""

import re

_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
# A capital M is left out, as it often means months.
_PART = r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(ms|MS|[smhdwSHDW]) ?"

PATTERN = f"^({_PART})+$"
REMEDY = "Write a number and a unit (ms, s, m, h, d or w), such as `30s` or `1h30m`."


def seconds_in(text: str) -> float | None:
    """None if the text is not a duration."""
    if not re.fullmatch(PATTERN, text.strip()):
        return None
    parts = re.findall(_PART, text)
    return sum(float(number) * _MILLISECONDS[unit.lower()] for number, unit in parts) / 1000
