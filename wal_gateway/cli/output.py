"""Writing to a terminal. Whatever came from an agent stays text."""

import contextlib
import contextvars
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import typer

from wal_gateway.text import visible

if TYPE_CHECKING:
    from wal_gateway.authority.actions import Summary

FINDING = 1
COULD_NOT_RUN = 2

_MAX_PADDED_WIDTH = 48
_COLOURS = {
    "succeeded": "green",
    "allow": "green",
    "denied": "red",
    "deny": "red",
    "failed": "red",
    "quarantined": "red",
    "ask": "yellow",
    "awaiting_approval": "yellow",
    "holding": "yellow",
    "settling": "yellow",
    "started_unknown": "yellow",
    "unknown": "yellow",
}

# Rewrites the commands that advice names, while one runs under another name.
spelling: contextvars.ContextVar[Callable[[str], str]] = contextvars.ContextVar("spelling")


def say(line: str = "", *, colour: str | None = None, bold: bool = False) -> None:
    """One line: a line end inside it is shown as an escape."""
    typer.secho(_encodable(visible(line)), fg=colour, bold=bold or None)


def advise(line: str, *, colour: str | None = None) -> None:
    """A line that names a command to run, and has no text from an agent."""
    say(spelling.get(str)(line), colour=colour)


def say_lines(text: str) -> None:
    for line in text.split("\n"):
        say(line)


def complain(message: str) -> None:
    for line in message.split("\n"):
        typer.echo(visible(line), err=True)


def print_json(answer: object) -> None:
    typer.echo(json.dumps(answer, indent=2, allow_nan=False, default=_answer_as_json))


def _answer_as_json(answer: object) -> object:
    from wal_gateway.queries.serialization import to_json

    return to_json(answer)


def as_text(value: object) -> str:
    """A value as one line of JSON."""
    return json.dumps(value, ensure_ascii=False)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def short_time(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Nothing is cut or wrapped, so that a row can be copied and searched."""
    cells = [[_encodable(visible("-" if c is None else str(c))) for c in row] for row in rows]
    widths = [
        min(max(map(len, column)), _MAX_PADDED_WIDTH)
        for column in zip(headings, *cells, strict=True)
    ]
    widths[-1] = 0
    typer.secho("  ".join(map(str.ljust, headings, widths)), bold=True)
    for row in cells:
        typer.echo("  ".join(map(_cell, row, widths)))


def action_table(
    actions: Iterable["Summary"], calls: Mapping[int, str | None] | None = None
) -> None:
    """`calls` says what each was asked to do, for a further column."""
    headings = ("ID", "TIME (UTC)", "RUN", "TOOL", "STATE", "OUTCOME", "DISPOSITION", "TARGET")
    table(
        (*headings, "CALL") if calls else headings,
        (
            (
                action.id,
                short_time(action.created_at),
                *(action.run_id, action.tool, action.state, action.outcome),
                _disposition(action),
                action.target,
                *([calls[action.id]] if calls else ()),
            )
            for action in actions
        ),
    )


def _disposition(action: "Summary") -> str | None:
    words: list[str] = [] if action.disposition == "none" else [action.disposition]
    if successor := getattr(action, "superseded_by", None):
        words = [f"retried as {successor}"]
    if getattr(action, "standing", None) == "expired":
        words = ["expired"]
    if getattr(action, "holding", False):
        words.append("holding")
    if repeats := getattr(action, "repeats", None):
        words.append(f"repeats {' '.join(map(str, repeats))}")
    return ", ".join(words) or None


@contextlib.contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int | None], None]]:
    """A bar on standard error, if that is a terminal. Report (done, total) to what it gives."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _cell(text: str, width: int) -> str:
    colour = _COLOURS.get(text)
    return typer.style(text.ljust(width), fg=colour) if colour else text.ljust(width)


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "ascii"
    return text.encode(encoding, "backslashreplace").decode(encoding)
