"""The templates, and the words and figures in them."""

import datetime
from decimal import Decimal

import jinja2
from markupsafe import Markup

from wal_gateway import durations
from wal_gateway.console import markup
from wal_gateway.queries import describe
from wal_gateway.text import visible

# A standing, a state or a verdict: its label and its colour.
_BADGES = {
    "waiting": ("Needs approval", "warn"),
    "awaiting_approval": ("Needs approval", "warn"),
    "unknown": ("Outcome unknown", "bad"),
    "holding": ("Failed, holds repeats", "bad"),
    "started_unknown": ("Started, no outcome", "warn"),
    "not_applied": ("No effect", "plain"),
    "compensated": ("Undone", "plain"),
    **{word: (word.capitalize(), "good") for word in ("succeeded", "finished", "allow")},
    **{word: (word.capitalize(), "warn") for word in ("settling", "paused", "expired", "ask")},
    **{
        word: (word.replace("_", " ").capitalize(), "bad")
        for word in ("quarantined", "denied", "rejected", "failed", "cut_off", "deny")
    },
    **{
        word: (word.capitalize(), "busy")
        for word in ("approved", "starting", "running", "recovering", "open")
    },
}


def _badge(word: str) -> tuple[str, str]:
    return _BADGES.get(word) or (word.replace("_", " ").capitalize(), "plain")


def _moment(when: str | int) -> datetime.datetime:
    """From ISO 8601 or from Unix milliseconds."""
    if isinstance(when, str):
        return datetime.datetime.fromisoformat(when)
    return datetime.datetime.fromtimestamp(when / 1000, datetime.UTC)


def _from_now(when: str | int) -> str:
    """console.js keeps this current, in the same words."""
    millis = (_moment(when) - datetime.datetime.now(datetime.UTC)).total_seconds() * 1000
    size, unit = next(
        (each for each in durations.UNITS if abs(millis) >= 2 * each[0]), durations.UNITS[-1]
    )
    span = f"{round(abs(millis) / size)} {unit}"
    return f"in {span}" if millis > 0 else f"{span} ago"


def _amount(number: str | float) -> str:
    digits = f"{Decimal(str(number)):,f}"
    return digits.removesuffix(".0")


def _percent_of(part: str | float, whole: str | float) -> float:
    if not Decimal(whole):
        return 100.0 if Decimal(part) else 0.0
    return round(float(min(Decimal(part) / Decimal(whole), Decimal(1))) * 100, 2)


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _with_code(message: str) -> Markup:
    """Messages set commands in backticks."""
    parts = [markup.text(part) for part in message.split("`")]
    return Markup().join(
        Markup("<code>{}</code>").format(part) if place % 2 else part
        for place, part in enumerate(parts)
    )


def _last_resort(shown: object) -> object:
    """Text that no filter has marked up, as in an attribute, hides nothing either."""
    return visible(shown) if type(shown) is str else shown


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_last_resort,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters.update(
    amount=_amount,
    badge=_badge,
    counted=_counted,
    duration=durations.describe,
    from_now=_from_now,
    moment=_moment,
    narrate=describe.narrate,
    percent_of=_percent_of,
    quarantine_reason=describe.QUARANTINE_REASONS.__getitem__,
    text=markup.text,
    value=markup.value,
    with_code=_with_code,
)
