"""Deciding calls with no log and no tools, as a gateway would."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import MAX_PREC, Decimal, localcontext
from typing import Any

import attrs

from wal_gateway.policy import Policy, globs
from wal_gateway.policy.facts import Fact
from wal_gateway.policy.model import Charge, Decision, Effect, PolicyInput, ResultQuery
from wal_gateway.policy.result_fields import ResultFields, Success
from wal_gateway.policy.templates import Template
from wal_gateway.policy.trust import occurs_whole

RUN_ID = "rehearsal"
DEFAULT_PRINCIPAL = "anonymous"


@attrs.define
class MemoryHistory:
    """The history of one run, in which the clock stands still unless `now` is set."""

    now: int = attrs.field(factory=lambda: time.time_ns() // 1000)
    run_labels: set[str] = attrs.field(factory=set)
    trusted: tuple[str, ...] = ()
    run_attributes: Mapping[str, Any] = attrs.field(factory=dict)
    _successes: list[Success] = attrs.field(factory=list, init=False)
    _calls: Counter[str] = attrs.field(factory=Counter, init=False)
    _charges: list[tuple[int, Charge]] = attrs.field(factory=list, init=False)

    def start(self, policy: Policy, call: PolicyInput, decision: Decision) -> None:
        """Note that a call has started."""
        self.run_labels.update(policy.settings(call.tool).labels)
        self._calls[call.tool] += 1
        self._charges += [(self.now, charge) for charge in decision.charges]

    def rehearse(self, policy: Policy, call: PolicyInput, outcome: str, *result: Any) -> Decision:
        """Make an earlier call, which gave a result or none.

        One that needs approval is taken to have got it. One that is denied leaves no trace.
        """
        decision = policy.decide(call, self)
        if decision.verdict != "deny":
            self.start(policy, call, decision)
            if outcome == "succeeded":
                source = len(self._successes), 0
                self._successes.append(Success(source, call.tool, call.args, *result))
        return decision

    def succeeded(self) -> Mapping[str, int]:
        return Counter(each.tool for each in self._successes)

    def results(self, query: ResultQuery, fields: ResultFields) -> Sequence[Success]:
        matching = (
            each for each in self._successes if globs.cached((query.glob,)).match(each.tool)
        )
        return [each for each in matching if fields.of(each.tool).remember is not None]

    def attributes(self) -> tuple[int, Mapping[str, Any]]:
        return 0, self.run_attributes

    def is_trusted_field(self, value: str, fields: ResultFields) -> bool:
        return any(value in fields.of(each.tool).trusted(each) for each in self._successes)

    def labels(self) -> frozenset[str]:
        return frozenset(self.run_labels)

    def calls(self) -> Mapping[str, int]:
        return self._calls

    def trusts(self, value: str) -> bool:
        return any(occurs_whole(value, text) for text in self.trusted)

    def root_run(self) -> str:
        return RUN_ID

    def bucket(self, limit: str, value: str) -> str:
        return value

    def used(self, limit: str, bucket: str, since: int | None) -> Decimal:
        amounts = (
            Decimal(charge.amount)
            for at, charge in self._charges
            if (charge.limit, charge.bucket) == (limit, bucket) and (since is None or at > since)
        )
        with localcontext(prec=MAX_PREC):
            return sum(amounts, Decimal(0))


def make_call(
    policy: Policy,
    tool: str,
    args: Mapping[str, Any],
    *,
    principal: str | None = None,
    target: str | None = None,
    effect: Effect | None = None,
    schemas: Mapping[str, Mapping[str, Any]] | None = None,
    facts: Mapping[str, Any] | None = None,
) -> PolicyInput:
    """`target` and `effect` are the tool's own claims, over which the policy's `tools:` wins.

    Relative paths start at the policy's base folder. Raises BadArguments if the arguments do not
    fill the policy's templates.
    """
    settings = policy.settings(tool)
    if settings.key is not None:
        Template(settings.key, option="key", tool=tool).render(args)
    if settings.target is not None:
        target = Template(settings.target, option="target", tool=tool).render(args)
    visible = {name: value for name, value in args.items() if name not in settings.secret}
    return PolicyInput(
        tool,
        visible,
        principal or DEFAULT_PRINCIPAL,
        settings.effect or effect or "write",
        target,
        schemas or {},
        policy.resolve_paths(tool, visible, policy.base_dir),
        RUN_ID,
        facts={name: Fact(value) for name, value in (facts or {}).items()},
    )
