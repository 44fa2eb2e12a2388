"""A decision's inputs: with the intent and the policy's text, enough to make it again."""

import json
from collections.abc import Mapping
from typing import Any

import attrs

from wal_gateway.authority.facts import from_stored, to_stored
from wal_gateway.authority.history import attributes_in
from wal_gateway.policy import Decision, Policy, PolicyInput, compile_stored
from wal_gateway.policy.path_syntax import is_windows
from wal_gateway.records import kinds, values
from wal_gateway.records.record import Record, ascii_json
from wal_gateway.store import View
from wal_gateway.store.index.rows import ActionRow


@attrs.frozen
class Recalled:
    call: PolicyInput
    # What the decision read of the run's history.
    read: Mapping[str, Any]
    # False for a further attempt, which limits do not count.
    charge: bool
    # Where relative patterns started, if a rule read a path. Gateways that share rules may differ.
    base_dir: str | None


def inputs_of(
    call: PolicyInput, decision: Decision, action: ActionRow, *, charge: bool, base_dir: str
) -> bytes:
    inputs = {
        "tool": call.tool != action.tool and call.tool,
        "run": call.run_id,
        "effect": call.effect,
        "read": decision.read,
        "schemas": call.schemas,
        "paths": call.paths,
        "outer_principals": call.outer_principals,
        "scopes": call.scopes,
        "tool_changed": call.tool_changed,
        "further_attempt": not charge,
        "facts": call.facts and to_stored(call.facts),
    }
    inputs = {name: each for name, each in inputs.items() if each}
    # An empty folder says that none was known. One on Windows tells other rules how to read paths.
    if call.paths or is_windows(base_dir if call.root is None else call.root):
        inputs.update({"base_dir": base_dir} if call.root is None else {"root": call.root})
    return ascii_json(inputs)


def recall(view: View, record: Record) -> Recalled | None:
    """The call that a `policy.decision` record decided, or None if its payloads are gone."""
    assert record.action_id is not None
    stored_inputs, stored_args = view.payload(record.seq), view.payload(record.action_id)
    if stored_inputs is None or stored_args is None:
        return None
    inputs, action = json.loads(stored_inputs), view.index.action(record.action_id)
    if (read := _with_values(view, inputs.get("read", {}))) is None:
        return None
    outer = tuple(inputs.get("outer_principals", ()))
    call = PolicyInput(
        inputs.get("tool", action.tool),
        values.plain(values.load(stored_args)),
        action.principal,
        inputs["effect"],
        action.target,
        inputs.get("schemas", {}),
        inputs.get("paths", {}),
        inputs["run"],
        len(outer),
        outer,
        tuple(map(tuple, inputs.get("scopes", ()))),
        inputs.get("root"),
        facts=from_stored(inputs.get("facts", {})),
        tool_changed=inputs.get("tool_changed", False),
    )
    charge = not inputs.get("further_attempt")
    return Recalled(call, read, charge, inputs.get("base_dir"))


def _with_values(view: View, read: dict[str, Any]) -> dict[str, Any] | None:
    """With the results and attributes that it names by their records. None if any is gone."""
    from wal_gateway.authority import result_search

    found: dict[str, Any] = {}
    for sources in read.get("results", {}).values():
        for action_id, seq in sources if isinstance(sources, list) else ():
            found[str(action_id)] = result_search.load(view, view.index.action(action_id), seq)
    if isinstance(seq := read.get("attributes", {}).get("record"), int):
        found[str(seq)] = attributes_in(view, seq)
    if None in found.values():
        return None
    return {**read, "values": found} if found else read


def policy_of(view: View, decided: kinds.Decided, base_dir: str | None = None) -> Policy | None:
    """The policy that was in force for a decision, or None if its text is gone."""
    payload = view.payload(view.index.policy_seq(decided.policy_digest))
    return None if payload is None else compile_stored(payload, base_dir)
