"""The facts of one request: which to look up, what was found, and their form in the log."""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from wal_gateway.authority.history import LogHistory
from wal_gateway.authority.lookups import Lookups
from wal_gateway.authority.messages import Found, Lookup, NeedsFacts, Value
from wal_gateway.io_mode import IOMode
from wal_gateway.policy import Policy, PolicyInput
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.fact_specs import FactSpec
from wal_gateway.policy.facts import Fact
from wal_gateway.records import values
from wal_gateway.store import Prerequisite

_log = logging.getLogger("wal_gateway")


class CallerMustLookUp(Exception):
    """Ends the request with nothing recorded. Its caller asks again, with what it has found."""

    def __init__(self, answer: NeedsFacts) -> None:
        self.answer = answer


class FactFetcher:
    """Nothing is kept beyond the request, so an approved call starts on fresh facts."""

    __slots__ = ("_found", "_from_caller", "_lookups")

    def __init__(self, lookups: Lookups, from_caller: Mapping[str, Found] | None = None) -> None:
        self._lookups, self._from_caller = lookups, from_caller
        self._found: dict[str, Found] = {}

    def known(self, specs: Sequence[FactSpec]) -> dict[str, Fact]:
        """Those that are at hand. A rule file that is reloaded meanwhile may want others."""
        answers = {spec: self._answer(spec) for spec in specs}
        return {spec.name: _fact(spec, answer) for spec, answer in answers.items() if answer}

    def _answer(self, spec: FactSpec) -> Found | None:
        """A caller has no say about a lookup that has a function here."""
        if spec.identity in self._found or spec.lookup in self._lookups.functions:
            return self._found.get(spec.identity)
        return (self._from_caller or {}).get(spec.identity)

    def next_step(
        self, policy: Policy, call: PolicyInput, history: LogHistory
    ) -> Prerequisite | None:
        """Looks up each fact that the call lacks, unless it needs another one first.

        None if the history was too long to search under the lock.
        """
        specs = policy.facts(call.tool)
        lacking = {spec.name for spec in specs} - call.facts.keys()
        ready = [spec for spec in specs if spec.name in lacking and lacking.isdisjoint(spec.needs)]
        own: list[Lookup] = []
        callers: list[Lookup] = []
        # Entries whose globs overlap can make facts wait for each other. Neither is then found.
        for spec in ready or [spec for spec in specs if spec.name in lacking]:
            lookup = _lookup(policy, spec, call, history)
            if history.is_incomplete:
                return None
            if isinstance(lookup, Found):
                self._found[spec.identity] = lookup
            elif spec.lookup in self._lookups.functions:
                own.append(lookup)
            elif self._from_caller is not None:
                callers.append(lookup)
            else:
                self._found[spec.identity] = not_given(spec.lookup)
        return Prerequisite(functools.partial(self._fetch, own, callers))

    async def _fetch(self, own: list[Lookup], callers: list[Lookup], io_mode: IOMode) -> None:
        if callers:
            raise CallerMustLookUp(NeedsFacts(callers))
        answers = await self._lookups.run(own, io_mode)
        self._found.update(zip((each.id for each in own), answers, strict=True))


def not_given(lookup: str) -> Found:
    _log.warning(
        "The policy needs the lookup %r. Give it to Gateway(lookups=) or to `serve --lookups`, or "
        "name a read tool of a proxy that has its own log or a token with --trust-context.",
        lookup,
    )
    return Found(failure=f"needs the lookup `{lookup}`, which was not given")


def _lookup(
    policy: Policy, spec: FactSpec, call: PolicyInput, history: LogHistory
) -> Lookup | Found:
    try:
        given = policy.lookup_arguments(spec, call, history)
        return Lookup(spec.identity, spec.lookup, Value(values.to_tree(given)), spec.timeout)
    except Unevaluable as error:
        return Found(failure=f"was not looked up, as {error}")
    except values.Unconvertible:
        return Found(failure="was not looked up, as its `with` gives no plain data")


def _fact(spec: FactSpec, found: Found) -> Fact:
    if found.value is None:
        return _restored({"from": spec.identity, "failure": found.failure or "was not found"})
    return _restored({"from": spec.identity, "value": found.value.tree})


def _restored(stored: Mapping[str, Any]) -> Fact:
    """A live decision reads just what a later one will."""
    return Fact(values.plain([stored.get("value")])[0], stored.get("failure"), stored)


def to_stored(facts: Mapping[str, Fact]) -> dict[str, Any]:
    return {name: fact.stored for name, fact in facts.items()}


def from_stored(stored: Mapping[str, Any]) -> dict[str, Fact]:
    return {name: _restored(each) for name, each in stored.items()}


def still_meant(facts: Mapping[str, Fact], specs: Sequence[FactSpec]) -> dict[str, Fact]:
    """The recorded facts that these specs, of another policy perhaps, would fetch alike."""
    recorded = {fact.stored["from"]: fact for fact in facts.values()}
    return {spec.name: recorded[spec.identity] for spec in specs if spec.identity in recorded}
