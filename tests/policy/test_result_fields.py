"""What `remember` and `trusts` take from a result, and that selecting results changes nothing."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rule_files import call_of, policy_of, problems_of

from wal_gateway.policy.conditions.values import spelt_number
from wal_gateway.policy.result_fields import Fields, Success, path_of
from wal_gateway.policy_tools.simulate import MemoryHistory

ROWS = [{"email": "a@x.test", "note": "b@x.test"}, {"email": "c@x.test"}]
BLOCKS = [{"type": "text", "text": json.dumps(row)} for row in ROWS]


def fields(*texts):
    paths = tuple(map(path_of, texts))
    return Fields(paths, paths)


@pytest.mark.parametrize(
    "result",
    [
        ROWS,
        json.dumps(ROWS),
        BLOCKS,
        {"type": "text", "text": json.dumps(ROWS)},
        {"langgraph.serialized": ["msgpack", b""], "raised": False, "text": json.dumps(ROWS)},
        {"content": [], "structuredContent": {"result": json.dumps(ROWS)}},
        {"content": BLOCKS},
        {"content": [{"type": "text", "text": json.dumps(ROWS)}], "isError": False},
        {"content": [], "structuredContent": {"result": ROWS}},
        {"content": [], "is_error": False, "structured_content": {"result": ROWS}},
    ],
)
def test_fields_are_found_however_a_framework_wraps_the_result(result):
    success, emails = Success((1, 2), "t", {}, result), fields("[].email")
    assert emails.trusted(success) == {"a@x.test", "c@x.test"}
    assert emails.remembered(success)["result"] == [{"email": "a@x.test"}, {"email": "c@x.test"}]


@pytest.mark.parametrize(
    ("path", "result", "kept", "trusted"),
    [
        (".", '["a"]', '["a"]', {'["a"]'}),
        ("c.*.id", {"c": {"x": {"id": 2.50, "n": 1}}}, {"c": {"x": {"id": 2.5}}}, {"2.5"}),
        ("to", {"to": ["a", None, True, " "]}, {"to": ["a", None, True, " "]}, {"a"}),
        ("owner", {"owner": {"bio": "a"}}, {"owner": {"bio": "a"}}, set()),
        ("a.b", {"a": '{"b": "x"}'}, {}, set()),
        ("a", "plain text", None, set()),
    ],
)
def test_a_path_names_only_what_it_spells_out(path, result, kept, trusted):
    success = Success((1, 2), "t", {}, result)
    assert fields(path).remembered(success).get("result") == kept
    assert fields(path).trusted(success) == trusted


@pytest.mark.parametrize("path", ["a..b", "a[0]", "$.a[*]", "a.", "a*"])
def test_a_malformed_path_is_an_error(path):
    [problem] = problems_of(f"tools: [{{tools: t, trusts: '{path}'}}]")
    assert "is not a field of a result" in str(problem)


class Selecting(MemoryHistory):
    """Leaves out all that a query says it may."""

    def results(self, query, fields):
        def matters(success):
            value = fields.of(success.tool).remembered(success)
            for name in query.field:
                if not isinstance(value, dict) or name not in value:
                    return True
                value = value[name]
            # A number and its text go together, since comparing them is an error.
            number = spelt_number(value)
            is_respelt = number is not None and number == spelt_number(query.value)
            return not query.field or value == query.value or is_respelt

        found = [*filter(matters, super().results(query, fields))]
        return [*{repr(s.result): s for s in found}.values()] if query.distinct else found


POLICIES = [
    policy_of(
        "tools: [{tools: t, remember: [a, b]}]\n"
        f'rules: [{{id: t, allow: t}}, {{id: r, deny: u, when: "{condition}"}}]'
    )
    for condition in (
        "run.results('t').exists(r, r.result.a == args.x && r.result.b == 1)",
        "run.results('t').exists(r, r.result.a == args.x || r.result.b == 1)",
        "run.results('t').exists(r, r.result.a == r.result.b)",
        "run.results('t').all(r, r.result.a == args.x)",
        "run.results('t').exists_one(r, args.x == r.result['a'])",
        "run.results('t').filter(r, r.result.a == args.x).size() > 1",
        "run.results('t').map(r, r.result.a == 1 ? 1 : 2).size() > 1",
        "[1, 2].all(n, run.results('t').exists(r, r.result.a == n))",
    )
]
VALUES = st.sampled_from([1, 1.0, 2, "1", None, [1]])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from("ab"), VALUES), max_size=4), VALUES)
def test_selecting_results_by_an_equality_changes_no_decision(results, x):
    for policy in POLICIES:
        seen = set()
        for history in (MemoryHistory(), Selecting()):
            for result in results:
                history.rehearse(policy, call_of(policy, "t"), "succeeded", result)
            seen.add(policy.decide(call_of(policy, "u", {"x": x}), history).reason)
        assert len(seen) == 1
