"""Running the `tests:` of rule files through the real engine."""

import attrs

from wal_gateway.errors import BadArguments
from wal_gateway.policy import Explanation, Policy, PolicyInput, Position
from wal_gateway.policy.shapes import Entry
from wal_gateway.policy_tools.known_tools import KnownTools
from wal_gateway.policy_tools.simulate import MemoryHistory, make_call


@attrs.frozen
class Result:
    name: str
    position: Position
    # Sentences that say what was expected and what happened; None if the test passed.
    failure: str | None
    # None if the call could not be made.
    explanation: Explanation | None


@attrs.frozen
class Unreached:
    """A rule or limit that had no part in any test's decision."""

    id: str
    kind: str
    position: Position


@attrs.frozen
class Report:
    results: tuple[Result, ...]
    unreached: tuple[Unreached, ...]

    @property
    def failures(self) -> tuple[Result, ...]:
        return tuple(result for result in self.results if result.failure)


def run_tests(policy: Policy, tools: KnownTools | None = None) -> Report:
    """With `tools`, arguments have the types that the real tools declare."""
    contents = policy.contents
    results = tuple(_Test(policy, tools or {}, test).run() for test in contents.entries["tests"])
    reached = {name for each in results if each.explanation for name in _reached(each.explanation)}
    unreached = [
        Unreached(entry["id"].text, kind, entry.position)
        for kind in ("rule", "limit")
        for entry in contents.entries[f"{kind}s"]
        if entry["id"].text not in reached
    ]
    return Report(results, tuple(unreached))


def _reached(explanation: Explanation) -> set[str | None]:
    """An allow that a deny overruled has not been shown to allow anything."""
    decision = explanation.decision
    agreeing = (f for f in explanation.findings if f.status == "matched")
    return {decision.rule, *(f.id for f in agreeing if f.verb == decision.verdict)}


@attrs.frozen
class _Test:
    policy: Policy
    tools: KnownTools
    entry: Entry

    def run(self) -> Result:
        entry, name = self.entry, self.entry["name"].text
        history = MemoryHistory(
            run_labels=set(entry.texts("labels")), trusted=entry.texts("trusted")
        )
        history.run_attributes = entry.get("attributes", {})
        if "now" in entry:
            history.now = round(entry["now"].timestamp() * 1e6)
        try:
            notes = self._make_earlier_calls(history)
            explanation = self.policy.explain(self._call(entry), history)
        except BadArguments as error:
            return Result(name, entry.position, str(error), None)
        failure = self._failure(explanation)
        return Result(name, entry.position, failure and " ".join([failure, *notes]), explanation)

    def _make_earlier_calls(self, history: MemoryHistory) -> list[str]:
        notes = []
        for number, earlier in enumerate(self.entry.get("after", ()), 1):
            ending = earlier.get("outcome", "succeeded"), *earlier.get("result", ())
            decision = history.rehearse(self.policy, self._call(earlier), *ending)
            if decision.verdict == "deny":
                notes.append(f"Earlier call {number} did not count. {decision.message}")
        return notes

    def _call(self, entry: Entry) -> PolicyInput:
        call = make_call(
            self.policy,
            entry["tool"].text,
            entry.get("args", {}),
            principal=entry.text("principal") or self.entry.text("principal"),
            target=entry.text("target"),
            effect=entry.get("effect"),
            schemas=self.tools.get(entry["tool"].text),
            facts=entry.get("facts"),
        )
        return attrs.evolve(call, tool_changed=entry.get("tool_changed", False))

    def _failure(self, explanation: Explanation) -> str | None:
        decision = explanation.decision
        verdict, rule = self.entry["expect"], self.entry.text("rule")
        if decision.verdict == verdict and (rule is None or rule in _reached(explanation)):
            return None
        expected = f"{verdict} by '{rule}'" if rule else verdict
        got = f"'{decision.rule}'" if decision.rule else "default"
        failure = f"Expected {expected}, and got {decision.verdict} by {got}."
        return f"{failure} {decision.message}" if decision.errors and decision.message else failure
