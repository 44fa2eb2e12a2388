"""`reconcile:` in rule files, and its expressions."""

import json
from decimal import Decimal

import jsonschema
import pytest
import yaml
from rule_files import policy_of, problems_of

from wal_gateway.policy.conditions.reconcile import compiled
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.language import json_schema
from wal_gateway.policy_tools.check import check

ALLOW = "rules: [{id: all, allow: '*'}]"
RULE = {"read": "refunds", "with": {"order": "args.order"}, "applied": "size(result) > 0"}


def text(read=None, write=None, **changes):
    tools = [{"tools": "refund", "reconcile": RULE | changes, **(write or {})}]
    return json.dumps({"tools": [*tools, {"tools": "refunds", "effect": "read", **(read or {})}]})


def test_the_editors_schema_knows_it():
    jsonschema.validate(yaml.safe_load(text(settle_after="1m")), json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(text(aplied="result")), json_schema())


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        (text(read={"effect": "write"}), "is declared `write`"),
        (text(read={"tools": "other"}), "may be a write"),
        (text(read={"key": "{order}"}), "old result"),
        (text(applied="args.order == 'A'"), "does not look at"),
        (text(applied="size(result)"), "true or false"),
        (text(applied="reslt.ok"), "can read args, target, idempotency_key, started_at, result"),
        (text(applied="result.a and result.b"), "`&&`"),
        (text(**{"with": {"order": "result.id"}}), "`result.id` is not known"),
    ],
)
def test_a_mistake_is_named(wrong, said):
    [problem] = problems_of(wrong)
    assert said in str(problem)


def test_check_warns_of_what_could_never_settle():
    tools = {"refund": {"order": {}}, "refunds": {"order": {}}}

    def said(*texts):
        return [each.message for each in check(policy_of(*texts), tools)]

    assert said(text(), ALLOW) == []
    assert "no rule allows `refunds`" in said(text())[0]
    assert said(text(**{"with": {"ordr": "args.id"}}), ALLOW) == [
        "`refunds` has no argument `ordr`",
        "`refund` has no argument `id`",
    ]
    assert "is secret" in said(text(write={"secret": "order"}), ALLOW)[0]


def applied(source, result):
    args = {"id": 7, "amount": Decimal("19.99")}
    return compiled(source, True).value({"args": args, "idempotency_key": "k", "result": result})


@pytest.mark.parametrize(
    ("source", "result", "expected"),
    [
        ("result.exists(r, r.key == idempotency_key)", [{"key": None}, {"key": "k"}], True),
        ("result.exists(r, r.key == idempotency_key)", [{"key": None}, {"key": "j"}], False),
        ("result.exists_one(r, r.id != args.id)", [{"id": 7.0}, {"id": 8}], True),
        ("result.cents == args.amount * 100.0", {"cents": 1999}, True),
        ("args.id in result", [6, 7], True),
        ("args.id in result", [6], False),
        ("idempotency_key in result", {"j": 1}, False),
        ("result != null", None, False),
    ],
)
def test_a_condition_gives_its_answer(source, result, expected):
    assert applied(source, result) is expected


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("result.exists(r, r.id == args.id)", [{"id": "7"}]),
        ("result.id != args.id", {"id": "7"}),
        ("args.id in result", ["7"]),
        ("result.exists(r, r.id == args.id)", [{"other": 7}]),
        ("result.exists(r, r.id == args.id)", "Service unavailable"),
        ("result.total > 0", {"total": float("nan")}),
    ],
)
def test_a_doubt_is_never_taken_for_no(source, result):
    with pytest.raises(Unevaluable):
        applied(source, result)
