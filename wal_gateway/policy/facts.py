"""What a lookup found for a call, as conditions read it."""

from collections.abc import Mapping
from typing import Any

import attrs


@attrs.frozen
class Fact:
    """A plain value, or else why there is none. `failure` follows the fact's name in a sentence."""

    value: Any = None
    failure: str | None = None
    # As the log records it.
    stored: Mapping[str, Any] = attrs.field(factory=dict)


NOT_LOOKED_UP = Fact(failure="was not looked up")
# Stands for a fact while the engine asks whether any value of it could let the call run.
PENDING = Fact(failure="has yet to be looked up")


class FactPending(Exception):
    """What an expression gives depends on a fact that is `PENDING`."""
