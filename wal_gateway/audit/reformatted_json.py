"""Telling a record that a JSON tool wrote out again from one whose content was changed."""

import itertools
import json
import re
from collections.abc import Iterator

from wal_gateway.records.record import ascii_json, leaf_hash

_WHOLE_NUMBER = re.compile(rb"(?<=[:,\[])-?\d{1,16}(?=[,}\]])")
_MAX_NUMBERS = 24
_MAX_FLOATS = 4
_MAX_BYTES = 64 * 1024


def was_reformatted(line: bytes, following: bytes) -> bool:
    """Only if the next record's `prev` is the hash of the same values, as we write them."""
    if len(line) > _MAX_BYTES:
        return False
    try:
        wanted, ours = json.loads(following)["prev"], ascii_json(json.loads(line))
    except (ValueError, RecursionError, LookupError, TypeError):
        return False
    return any(each != line and leaf_hash(each).hex() == wanted for each in _spellings(ours))


def _spellings(line: bytes) -> Iterator[bytes]:
    """Many tools write `30.0` as `30`."""
    ends = [number.end() for number in _WHOLE_NUMBER.finditer(line)][:_MAX_NUMBERS]
    for count in range(_MAX_FLOATS + 1):
        for cuts in itertools.combinations(ends, count):
            yield b".0".join(line[a:b] for a, b in itertools.pairwise((0, *cuts, len(line))))
