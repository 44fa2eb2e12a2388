"""Limits whose `by` and `max` are expressions."""

from decimal import Decimal

import pytest
from rule_files import call_of, policy_of, problems_of

from wal_gateway.policy import RecordedHistory
from wal_gateway.policy_tools.check import check
from wal_gateway.policy_tools.simulate import MemoryHistory


def limited(keys):
    return f"rules: [{{id: all, allow: '*'}}]\nlimits: [{{id: cap, tools: t, {keys}}}]"


def decisions(keys, *calls):
    """Each call is its arguments, or those and other fields. All but denied ones start."""
    policy, history, made = policy_of(limited(keys)), MemoryHistory(), []
    for each in calls:
        args, fields = each if isinstance(each, tuple) else (each, {})
        call = call_of(policy, "t", args, **fields)
        made.append(policy.decide(call, history))
        assert policy.decide(call, RecordedHistory(made[-1].read)) == made[-1]
        if made[-1].verdict != "deny":
            history.start(policy, call, made[-1])
    return made


def verdicts(keys, *calls):
    return " ".join(each.verdict for each in decisions(keys, *calls))


@pytest.mark.parametrize("by", ["args.id", "'[args.id][0]'"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        *((17, each) for each in (17.0, Decimal("17.00"), "17", "17.0", " 017\n", "+17", "1.7e1")),
        *((17, each) for each in ("1_7", "\uff11\uff17", "\u0661\u0667", [17], [18, "17"])),
        (0, "-0.0"),
        (100, "1e2"),
        (True, 1),
        (True, "True"),
        ("A-17", "a-17 "),
        ("caf\xe9", "cafe\u0301"),
        ("x" * 999, "X" * 999),
    ],
)
def test_another_spelling_is_no_way_round(by, first, second):
    assert verdicts(f"max: 1, by: {by}", {"id": first}, {"id": second}) == "allow deny"


def test_different_values_have_their_own_totals():
    ids = [17, 170, 1.7, "A-17", "", 2**70, 2**70 + 1, "1e999999999999999999999", "nan", 10**5000]
    ids += ["x" * 999, "x" * 999 + "y"]
    assert verdicts("max: 1, by: args.id", *({"id": id} for id in ids)).split() == ["allow"] * 12


@pytest.mark.parametrize(
    "id", [None, [], {"a": 1}, [[1]], "\0", "\ud800", [*range(1001)]], ids=type
)
def test_a_value_that_names_no_total_fails_closed(id):
    [decision] = decisions("max: 1, by: args.id", {"id": id})
    assert (decision.verdict, decision.reason, decision.charges) == ("deny", "unevaluable", ())


def test_a_list_counts_each_combination_and_a_child_run_spends_for_its_parents():
    ann, bob = {"principal": "ann"}, {"principal": "bob"}
    child = {"principal": "eve", "outer_principals": ("ann",)}
    calls = [({"id": 1}, ann), ({"id": 1}, bob), ({"id": 2}, ann), ({"id": 1}, child)]
    assert verdicts("max: 1, by: [principal, args.id]", *calls) == "allow allow allow deny"


@pytest.mark.parametrize(
    ("by", "bucket"),
    [("Run", "rehearsal"), ("principal", "Ann"), ("[target]", " 017"), ("all", "")],
)
def test_the_four_names_keep_their_buckets(by, bucket):
    [decision] = decisions(f"max: 1, by: {by}", ({}, {"principal": "Ann", "target": " 017"}))
    assert [charge.bucket for charge in decision.charges] == [bucket]


def test_the_maximum_is_exact():
    calls = ({"n": n, "most": 0.3} for n in (0.1, 0.2, 1e-9))
    assert verdicts("sum: args.n, max: args.most", *calls) == "allow allow deny"


@pytest.mark.parametrize("most", [None, "5", -1, float("inf")])
def test_an_approved_call_spends_though_its_maximum_is_unknown(most):
    unknown, known = decisions("max: args.most, then: ask", {"most": most}, {"most": 1})
    assert (unknown.reason, known.reason) == ("unevaluable", "limit")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("max: 500 EUR", "is not a number of 0 or more"),
        ("max: 1, by: user", "is not `run`, `principal`"),
        ("max: 1, by: arg.id", "is not known"),
        ("max: 1, by: 'timestamp(args.at)'", "`by` must give text or a number"),
        ("max: tool", "must give a number"),
    ],
)
def test_mistakes_are_named(keys, message):
    [problem] = problems_of(limited(keys))
    assert message in problem.message


def test_check_looks_into_by_and_max():
    policy = policy_of(limited("max: args.mots + 1, by: [run, args.oder]"))
    warnings = check(policy, {"t": {"most": {}, "order": {}}})
    assert ["mots" in warnings[0].message, "oder" in warnings[1].message] == [True, True]
