"""Short ways to load a policy and to decide a call."""

import json
import textwrap

import attrs
import pytest

from wal_gateway.policy import InvalidPolicy, Source, compile_policy
from wal_gateway.policy_tools.simulate import MemoryHistory, make_call


def policy_of(*texts, base_dir="/srv/app"):
    sources = [
        Source(f"{'abcdef'[n]}.yaml", textwrap.dedent(t).lstrip("\n")) for n, t in enumerate(texts)
    ]
    return compile_policy(sources, base_dir=str(base_dir))


def problems_of(*texts):
    with pytest.raises(InvalidPolicy) as caught:
        policy_of(*texts)
    return caught.value.problems


def call_of(policy, tool, args=None, **fields):
    return attrs.evolve(make_call(policy, tool, args or {}), **fields)


def decide(policy, tool, args=None, history=None, **fields):
    return policy.decide(call_of(policy, tool, args, **fields), history or MemoryHistory())


def deny_when(condition):
    """Beside an allow for everything."""
    rules = [{"id": "all", "allow": "*"}, {"id": "guard", "deny": "t", "when": condition}]
    return policy_of(json.dumps({"rules": rules}))
