"""The entries of `facts:`, which say what to look up for a call."""

import functools
import hashlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from wal_gateway.policy.conditions.expression import Expression


DEFAULT_TIMEOUT_SECONDS = 5.0


@attrs.frozen
class FactSpec:
    """One entry of `facts:`. Two are equal if they fetch the same thing in the same way."""

    name: str
    lookup: str
    # The text of each expression under `with:`, by keyword. A lone one has the keyword "".
    sources: tuple[tuple[str, str], ...]
    inputs: Mapping[str, "Expression"] = attrs.field(eq=False)
    timeout: float = attrs.field(default=DEFAULT_TIMEOUT_SECONDS, eq=False)

    # The `identity` of each fact that `with:` reads, once the tool is known.
    rests_on: tuple[str, ...] = ()

    @functools.cached_property
    def identity(self) -> str:
        """The same in any policy that would fetch the same thing for a call."""
        written = repr((self.lookup, self.sources, self.rests_on))
        return hashlib.sha256(written.encode()).hexdigest()[:16]

    @property
    def needs(self) -> set[str]:
        """The other facts that its `with:` reads."""
        return {name for each in self.inputs.values() for name in each.fact_names}


def linked(specs: Iterable[FactSpec]) -> tuple[FactSpec, ...]:
    """One tool's specs, each knowing what it rests on."""
    by_name = {spec.name: spec for spec in specs}
    done: dict[str, FactSpec] = {}

    def link(name: str) -> FactSpec:
        if name not in done:
            done[name] = spec = by_name[name]  # which ends a circle
            needs = sorted(spec.needs & by_name.keys())
            done[name] = attrs.evolve(spec, rests_on=tuple(link(each).identity for each in needs))
        return done[name]

    return tuple(map(link, by_name))
