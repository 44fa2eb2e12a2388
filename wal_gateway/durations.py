"""Reading and printing durations, for rule files, conditions, commands and the console."""

import re

_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
# A capital M is left out, as it often means months.
_PART = r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(ms|MS|[smhdwSHDW]) ?"

# In milliseconds, as they are printed.
UNITS = ((86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s"))
PATTERN = f"^({_PART})+$"
REMEDY = "Write a number and a unit (ms, s, m, h, d or w), such as `30s` or `1h30m`."


def seconds_in(text: str) -> float | None:
    """None if the text is not a duration."""
    if not re.fullmatch(PATTERN, text.strip()):
        return None
    parts = re.findall(_PART, text)
    return sum(float(number) * _MILLISECONDS[unit.lower()] for number, unit in parts) / 1000


def describe(millis: float) -> str:
    """Rounded, in the largest unit that suits it, as in `2.5 s`."""
    size, unit = next((each for each in UNITS if millis >= 1.5 * each[0]), (1, "ms"))
    return f"{millis / size:,.{int(millis / size < 100)}f}".removesuffix(".0") + f" {unit}"
