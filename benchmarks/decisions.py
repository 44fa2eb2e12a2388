"""How a decision's cost depends on the size of the policy, and how it compares with Cedar.

Run `python benchmarks/decisions.py`, with cedarpy installed. It exits with 1 if a target is missed.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import cedarpy

from wal_gateway.policy import PolicyInput, Source, compile_policy
from wal_gateway.policy_tools.simulate import MemoryHistory

ROUNDS = 15
# The verb, the principal if any, and a condition that reads alike in CEL and in Cedar.
RULES = (
    ("allow", "support", "args.amount > 0 && args.amount <= 100"),
    ("allow", "finance", "args.amount > 0 && args.amount <= 5000"),
    ("allow", "admin", "args.amount > 0"),
    ("deny", None, "args.amount > 10000"),
    ("deny", None, 'args.currency != "EUR"'),
)
REQUESTS = [
    (principal, {"amount": amount, "currency": currency})
    for principal in ("support", "finance", "admin", "guest")
    for amount, currency in ((50, "EUR"), (500, "EUR"), (9000, "EUR"), (20000, "EUR"), (50, "USD"))
]

Batch = Callable[[], list[bool]]


def rules_for(tools: int) -> list[tuple[str, str, str | None, str]]:
    """Each tool's conditions differ, so that none is shared."""
    return [
        (f"tool{n}", verb, principal, f"{condition} && args.amount != {10**6 + n}")
        for n in range(tools)
        for verb, principal, condition in RULES
    ]


def requests_for(tools: int) -> list[tuple[str, str, dict[str, object]]]:
    """The same mix for any number of tools, spread over all of them."""
    return [(f"tool{n % tools}", *REQUESTS[n % len(REQUESTS)]) for n in range(200)]


def ours(tools: int) -> Batch:
    rules = [
        {"id": f"r{n:04}", verb: tool, "when": when, "principals": principal or "*"}
        for n, (tool, verb, principal, when) in enumerate(rules_for(tools))
    ]
    policy = compile_policy([Source("rules.yaml", json.dumps({"rules": rules}))], base_dir="/")
    schemas = {"amount": {"type": "integer"}, "currency": {"type": "string"}}
    calls = [
        PolicyInput(tool, args, who, schemas=schemas) for tool, who, args in requests_for(tools)
    ]
    history = MemoryHistory()
    return lambda: [policy.decide(call, history).verdict == "allow" for call in calls]


def cedar(tools: int) -> Batch:
    def statement(tool: str, verb: str, principal: str | None, when: str) -> str:
        effect = "permit" if verb == "allow" else "forbid"
        who = f'principal == User::"{principal}"' if principal else "principal"
        condition = when.replace("args.", "context.")
        return f'{effect}({who}, action == Action::"{tool}", resource) when {{ {condition} }};'

    policies = cedarpy.PolicySet.from_str("\n".join(statement(*rule) for rule in rules_for(tools)))
    entities = cedarpy.Entities.from_json_str("[]")
    requests = [
        {
            "principal": f'User::"{who}"',
            "action": f'Action::"{tool}"',
            "resource": 'Tool::"any"',
            "context": args,
        }
        for tool, who, args in requests_for(tools)
    ]
    return lambda: [cedarpy.is_authorized(each, policies, entities).allowed for each in requests]


def microseconds_each(batch: Batch) -> float:
    started = time.process_time()
    decisions = len(batch())
    return (time.process_time() - started) / decisions * 1e6


def main() -> int:
    batches = {
        "5 rules on 1 tool": ours(1),
        "1,000 rules on 200 tools": ours(200),
        "cedarpy, 5 rules": cedar(1),
        "cedarpy, 1,000 rules": cedar(200),
    }
    first, *others = (batch() for batch in batches.values())
    if set(first) != {True, False} or any(verdicts != first for verdicts in others):
        print("The engines do not give the same verdicts.")
        return 1
    rounds = [[microseconds_each(batch) for batch in batches.values()] for _ in range(ROUNDS)]
    for name, times in zip(batches, zip(*rounds, strict=True), strict=True):
        print(f"{name:26}{statistics.median(times):9.1f} µs a decision")
    growth = statistics.median(large / small for small, large, _, _ in rounds)
    share = statistics.median(large / theirs for _, large, _, theirs in rounds)
    print(f"1,000 rules against 5:    {growth:9.2f} (at most 1.5)")
    print(f"1,000 rules against Cedar:{share:9.3f} (at most 0.1)")
    return int(growth > 1.5 or share > 0.1)


if __name__ == "__main__":
    sys.exit(main())
