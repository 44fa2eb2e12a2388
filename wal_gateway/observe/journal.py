"""A journal's settings, and the names and lines of its files."""

import functools
import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import attrs

from wal_gateway.observe.event import MalformedEvent

CURRENT = "events-current.jsonl.tmp"
MAX_EVENT_BYTES = 65_536

_SEGMENT = re.compile(r"events-([0-9]+)\.jsonl")
_UTF_16 = "it is UTF-16 text. Save it as UTF-8"
_OTHER_FORMATS = {
    b"\x1f\x8b": "it is compressed with gzip. Decompress it first",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd. Decompress it first",
    b"\xff\xfe": _UTF_16,
    b"\xfe\xff": _UTF_16,
}


def _pinned(folder: str | os.PathLike[str]) -> Path:
    return Path(folder).expanduser().absolute()


@attrs.frozen
class Journal:
    """A JSON Lines copy of the events in `folder`, written in the background."""

    folder: Path = attrs.field(converter=_pinned)
    max_segment_bytes: int = attrs.field(default=8 * 2**20, kw_only=True)
    max_segments: int = attrs.field(default=64, kw_only=True)
    max_total_bytes: int = attrs.field(default=2**30, kw_only=True)
    sync_each_record: bool = attrs.field(default=False, kw_only=True)
    show_names: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        for bound in ("max_segment_bytes", "max_segments", "max_total_bytes"):
            if not isinstance(getattr(self, bound), int | float):
                raise TypeError(f"{bound}= is a number.")
        if self.max_segment_bytes < 1024:
            raise ValueError("max_segment_bytes= is at least 1024, to hold an event.")
        if self.max_segments < 1:
            raise ValueError("max_segments= is at least 1.")
        if self.max_total_bytes < 2 * self.max_segment_bytes:
            raise ValueError(
                f"max_total_bytes= is at least twice max_segment_bytes= ({self.max_segment_bytes:,}"
                "), to hold the current segment and the one before it."
            )


def segments(folder: Path) -> dict[int, Path]:
    """The finished segments by their numbers, oldest first."""
    named = ((_SEGMENT.fullmatch(path.name), path) for path in folder.iterdir())
    return dict(sorted((int(match[1]), path) for match, path in named if match))


def bad_line(path: Path, number: int, why: object) -> MalformedEvent:
    return MalformedEvent(f"{path}, line {number}: {why}.")


def _not_json(line: bytes) -> str:
    known = (why for start, why in _OTHER_FORMATS.items() if line.startswith(start))
    return next(known, "it is not JSON")


@attrs.define
class Lines:
    """The JSON values in a file, with their line numbers. A last line that was cut is left out."""

    path: Path
    max_line_bytes: int = MAX_EVENT_BYTES
    # A writer cuts even a last line that lacks only its line end.
    needs_line_end: bool = False
    torn_bytes: int = 0
    torn_line: int = 0

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        from wal_gateway.observe.record_to_event import parse

        with self.path.open("rb", buffering=2**18) as file:
            lines = iter(functools.partial(file.readline, self.max_line_bytes + 1), b"")
            for number, line in enumerate(lines, 1):
                if len(line) > self.max_line_bytes:
                    self._skip_long_tail(number, chain([line], lines))
                elif self.needs_line_end and not line.endswith(b"\n"):
                    self.torn_bytes = len(line)
                elif not line.isspace():
                    try:
                        value = parse(line)
                    except (ValueError, RecursionError):
                        never_began = number == 1 and line[0] not in b"{\0"
                        if line.endswith(b"\n") or never_began:
                            raise bad_line(self.path, number, _not_json(line)) from None
                        self.torn_bytes, self.torn_line = len(line), number
                    else:
                        yield number, value

    def _skip_long_tail(self, number: int, parts: Iterator[bytes]) -> None:
        """After a power cut, a torn tail can be a long run of zeros."""
        for part in parts:
            if b"\n" in part or not self.needs_line_end:
                why = f"it is longer than the limit of {self.max_line_bytes:,} bytes"
                raise bad_line(self.path, number, why)
            self.torn_bytes += len(part)
