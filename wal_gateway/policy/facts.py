"""Facts: what `tools:` says to look up for a call, and what was found."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs

if TYPE_CHECKING:
    from wal_gateway.policy.conditions.expression import Expression

DEFAULT_TIMEOUT_SECONDS = 5.0


@attrs.frozen
class Fact:
    """A plain value, or else why there is none. `failure` follows the fact's name in a sentence."""

    value: Any = None
    failure: str | None = None


NOT_LOOKED_UP = Fact(failure="was not looked up")
# Stands for a fact while the engine asks whether any value of it could let the call run.
PENDING = Fact(failure="has yet to be looked up")


class FactPending(Exception):
    """What an expression gives depends on a fact that is `PENDING`."""


@attrs.frozen
class FactSpec:
    """One entry of `facts:`. Two are equal if they fetch the same thing in the same way."""

    name: str
    lookup: str
    # The text of each expression under `with:`, by keyword. A lone one has the keyword "".
    sources: tuple[tuple[str, str], ...]
    inputs: Mapping[str, "Expression"] = attrs.field(eq=False)
    timeout: float = attrs.field(default=DEFAULT_TIMEOUT_SECONDS, eq=False)

    @property
    def needs(self) -> set[str]:
        """The other facts that its `with:` reads."""
        return {name for each in self.inputs.values() for name in each.fact_names}
