import datetime
import json
import operator
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rule_files import decide, deny_when

from wal_gateway.errors import LogUnavailable
from wal_gateway.policy import NotRecorded, RecordedHistory
from wal_gateway.policy.conditions import compiler
from wal_gateway.policy_tools.simulate import MemoryHistory

INTEGER, NUMBER, STRING = ({"type": name} for name in ("integer", "number", "string"))
NAN = float("nan")
NOON = datetime.datetime(2030, 1, 31, 12, tzinfo=datetime.UTC)


def outcome(condition, x, schema=None, history=None):
    """True, False, or why the condition could not be evaluated."""
    decision = decide(deny_when(condition), "t", {"x": x}, history, schemas={"x": schema or {}})
    return decision.errors.get("guard", decision.verdict == "deny")


@pytest.mark.parametrize(
    ("condition", "x", "schema", "cause"),
    [
        ("args.x == 'x'", "x\0y", None, "args.x has a NUL"),
        ("args.x == b'x'", b"x\0y", None, "args.x has a NUL"),
        ("'x' in args.x", ["x\0y"], None, "args.x holds a value that has a NUL"),
        ("'x' in args.x", {"x\0y": 1}, None, "has a NUL"),
        ("args.x == 'x'", "\ud800", None, "not valid Unicode"),
        ("args.x.exists(n, n > 1)", [0] * 10_001, None, "10,000 items"),
        ("args.x > 100", NAN, None, "not a finite number"),
        ("args.x > 100", Decimal("sNaN"), INTEGER, "declares an integer"),
        ("args.x < 100", float("inf"), NUMBER, "not a finite number"),
        ("args.x.exists(n, n > 1)", [NAN], None, "not a finite number"),
        ("double(args.x) > 100.0", "NaN", STRING, "not a finite number"),
        ("double(args.x) > 100.0", "100.000000000000000001", STRING, "too many digits"),
        ("args.x == 1", "1", INTEGER, "is a string, where the tool declares an integer"),
        ("args.x == 1", True, INTEGER, "is a boolean, where"),
        ("args.x == 1", None, INTEGER, "is null, where"),
        ("args.x == 1", 1.5, INTEGER, "is a number, where"),
        ("args.x == 'a'", 1, {"enum": ["a", "b"]}, "declares a string"),
        ("args.x == 1", "1", {"anyOf": [INTEGER, {"type": "null"}]}, "an integer or null"),
        ("1 in args.x", ["1"], {"type": "array", "items": INTEGER}, "holds a value that is a str"),
        ("args.x.n > 1", {"n": "2"}, {"properties": {"n": INTEGER}}, "args.x.n is a string, where"),
        ("args.x.n > 1", {"n": "2"}, {"additionalProperties": INTEGER}, "is a string, where"),
        ("args.x == 1", "1", None, "is a string, and is compared with a number"),
        ("args.x in [1, 2]", "1", None, "is compared with a number"),
        ("args.x == true", "true", None, "is compared with a boolean"),
        ("args.y > 1", 1, None, "args.y is missing"),
        ("args.x.y > 1", 1, None, "args.x.y is missing"),
        ("has(args.x.y)", "text", None, "args.x is a string, which has no fields"),
        ("args.x > 1", None, None, "args.x is null"),
        ("args.x > 1", 2**63, None, "too large an integer"),
        ("args.x > 1", 10**5000, NUMBER, "more digits"),
        ("args.x > 9007199254740992.0", 2**53 + 1, None, "too large to be compared exactly"),
        ("args.x > 100", Decimal("100.000000000000000001"), NUMBER, "more digits"),
        ("args.x > 0", Decimal("1e-999999"), NUMBER, "more digits"),
        ("args.x * 2 > 1", 1, NUMBER, "does not mix int and double"),
        ("1.0 / args.x > 1.0", 0.0, None, "divides by zero"),
        ("args.x * args.x > 1", 2**62, None, "out of range"),
        ("args.x", "yes", None, "neither true nor false"),
        ("size(args.x) > 0", {None: 1}, None, "is a key of another type"),
        ("timestamp(args.x) > now", datetime.datetime(2030, 1, 1), None, "with a time zone"),
        ("'a'.matches(args.x)", "(", None, "regular expression"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_what_cel_would_get_wrong_cannot_be_evaluated(condition, x, schema, cause):
    assert cause in outcome(condition, x, schema)


@pytest.mark.parametrize(
    ("condition", "x", "schema", "expected"),
    [
        ("args.x > 100", Decimal("100.01"), NUMBER, True),
        ("args.x > 100", Decimal("100.000000000000000000"), NUMBER, False),
        ("args.x == 0.1", Decimal("0.10"), None, True),
        ("args.x * 2.0 == 4.0", 2, NUMBER, True),
        ("args.x * 2 == 4", 2.0, INTEGER, True),
        ("args.x * 3.0 > 3.3", Decimal("1.1"), NUMBER, False),
        ("args.x + 0.2 == 0.3", 0.1, None, True),
        ("args.x + 1e-30 > 100.0", 100.0, None, True),
        ("args.x + args.x == 'aa'", "a", None, True),
        (
            "args.x.id == 1234567890123456789 && args.x.n > 1.5",
            {"id": 1234567890123456789, "n": 2.0},
            None,
            True,
        ),
        ("args.x == 1", "1", {"type": ["string", "integer"]}, False),
        ("args.x == 1", None, {"anyOf": [INTEGER, {"type": "null"}]}, False),
        ("args.x == 1", 1, {"$ref": "#/$defs/n", "type": {"odd": 1}, "anyOf": 5}, True),
        ("args.x != null && args.x > 1", None, None, False),
        ("has(args.y) && args.y > 1", 1, None, False),
        ("'x' in args && args['x'] == 1", 1, None, True),
        ("args.exists(name, args[name] == 1)", 1, None, True),
        ("args.x.exists(args, args.n == 1)", [{"n": 1}], None, True),
        ("args.x.good == 1", {"good": 1, "bad": NAN}, None, True),
        ("args.x.good == 2 && args.x.bad > 1", {"good": 1, "bad": NAN}, None, False),
        ("args.x[1] == 'a'", {1: "a"}, None, True),
        ("args.x.lowerAscii().endsWith('é')", "CAFé", STRING, True),
        ("timestamp(args.x) == timestamp('2030-01-31T13:00:00+01:00')", NOON, STRING, True),
        ("args.x < '2030-02-01'", NOON.date(), STRING, True),
        ("duration(args.x) == duration('-36h')", datetime.timedelta(days=-1.5), None, True),
        ("tool == 't' && effect == 'write' && target == null && run.depth == 0", 1, None, True),
    ],
)
def test_conditions_see_values_as_their_authors_mean_them(condition, x, schema, expected):
    assert outcome(condition, x, schema) is expected


ABOVE, AT_MOST = deny_when("args.x > 99.99"), deny_when("args.x <= 99.99")


@given(st.integers(-1000, 1000), st.integers(0, 24))
def test_no_decimal_slips_past_a_bound(step, places):
    amount = Decimal("99.99") + Decimal(step).scaleb(-places)
    for policy, compare in ((ABOVE, operator.gt), (AT_MOST, operator.le)):
        decision = decide(policy, "t", {"x": amount})
        if decision.reason == "unevaluable":
            assert len(amount.normalize().as_tuple().digits) > 15
        else:
            assert (decision.verdict == "deny") == compare(amount, Decimal("99.99"))


@pytest.mark.parametrize(
    "condition",
    [
        "{'a': 1}[args.x] == 1",
        "int(args.x) > 1",
        "timestamp(args.x) > now",
        "duration(args.x) > duration('1s')",
        "'a'.matches(args.x)",
        "now.getHours(args.x) > 1",
    ],
)
def test_a_cause_never_quotes_a_value(condition):
    decision = decide(deny_when(condition), "t", {"x": "(<<hunter2>>"})
    assert decision.reason == "unevaluable"
    assert "hunter2" not in repr(decision)


ANY_VALUE = st.recursive(
    st.one_of(
        *(st.none(), st.booleans(), st.integers(), st.floats(), st.decimals(), st.binary()),
        *(st.text(st.characters()), st.datetimes(), st.times(), st.timedeltas()),
    ),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["n", 1, True, 0.5]), inner),
    max_leaves=5,
)
KEYWORDS = ["type", "anyOf", "enum", "const", "items", "prefixItems", "properties", "n"]
ANY_SCHEMA = st.recursive(
    st.sampled_from([True, None, 1, "integer", "number", "string", "array", "object", "null"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS), inner),
    max_leaves=5,
)
PROBES = [
    deny_when(condition)
    for condition in (
        "args.x",
        "args.x == 1 || args.x.n > 1.5 || size(args) > 1",
        "args.x * args.x - args.x > double(args.x)",
        "run.trusts(args.x) || run.calls(args.x) > 0",
        "args.x == null ? dyn(now) : dyn(type(args.x))",
    )
]


@settings(max_examples=300)
@given(ANY_VALUE, ANY_SCHEMA)
def test_no_value_and_no_schema_makes_a_decision_raise(x, schema):
    for policy in PROBES:
        decision = decide(policy, "t", {"x": x}, schemas={"x": schema})
        assert (decision.reason == "unevaluable") == bool(decision.errors)
        json.dumps([decision.read, decision.message], allow_nan=False, ensure_ascii=False).encode()


def test_only_what_a_condition_reads_is_converted():
    class Untouchable(list):
        def __iter__(self):
            raise AssertionError("converted")

    args = {"x": {"n": 2, "rows": Untouchable()}, "rows": Untouchable()}
    assert decide(deny_when("args.x.n > 1"), "t", args).reason == "rule"


@pytest.mark.parametrize(
    ("value", "text", "trusted"),
    [
        ("bob@shop.test", "Mail bob@shop.test.", True),
        ("bob@shop.test", "to:'bob@shop.test', please", True),
        ("bob@shop.test", "请发给bob@shop.test谢谢", True),
        ("bob@shop.test", "jimbob@shop.test or <bob@shop.test>", True),
        ("Alice", "Alice's channel", True),
        (250.0, "Pay $250, now", True),
        ("bob@shop.test", "jimbob@shop.test", False),
        ("bob@shop.test", "jim.bob@shop.test", False),
        ("bob@shop.test", "bob@shop.test.example", False),
        ("brien@shop.test", "o'brien@shop.test", False),
        ("shop.test", "bob@shop.test and my-shop.test", False),
        ("DE89", "DE8937", False),
        (250, "1,250 or 250.5", False),
        ("", "anything", False),
    ],
)
def test_a_value_is_trusted_only_where_it_occurs_whole(value, text, trusted):
    assert outcome("run.trusts(args.x)", value, history=MemoryHistory(trusted=(text,))) is trusted


def test_facts_hold_what_was_read_and_give_the_same_decision_again():
    policy = deny_when(
        "'a' in run.labels && run.calls('web.*') == 0 && now.getHours() == 12 && run.trusts(args.x)"
    )
    history = MemoryHistory(int(NOON.timestamp() * 1e6), {"a"}, ("one word",))
    decision = decide(policy, "t", {"x": "word"}, history)
    facts = json.loads(json.dumps(decision.read, allow_nan=False))
    assert decision.reason == "rule"
    assert decision.verdict == "deny"
    assert facts.keys() == {"labels", "calls", "now", "trusts"}
    assert decide(policy, "t", {"x": "word"}, RecordedHistory(facts)) == decision
    assert decide(policy, "other", history=history).read == {}
    with pytest.raises(NotRecorded):
        decide(policy, "t", {"x": "one"}, RecordedHistory(facts))


def test_a_failure_to_read_the_log_is_not_swallowed_by_cel():
    class Broken(MemoryHistory):
        def calls(self):
            raise LogUnavailable("gone")

    with pytest.raises(LogUnavailable):
        outcome("run.calls('*') > 1 && false", 1, history=Broken())


def test_threads_share_a_policy_and_not_their_histories():
    policy = deny_when("args.x * 2.0 > 1.0 && run.trusts(args.x)")

    def verdicts(n):
        history = MemoryHistory(trusted=(f"{n}",))
        return {decide(policy, "t", {"x": 3.0}, history).verdict for _ in range(100)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(verdicts, range(4))) == [{"allow"}] * 3 + [{"deny"}]


@pytest.mark.parametrize("condition", ["args.x.matches(r'^\\pL{2}$')", "matches(args.x, '^..$')"])
def test_a_pattern_is_compiled_when_the_policy_loads_and_not_again(condition, monkeypatch):
    policy = deny_when(condition)
    monkeypatch.delattr("re2.compile")
    found = [decide(policy, "t", {"x": x}) for x in ("éß", "é", 7)]
    assert [each.reason for each in found] == ["rule", "rule", "unevaluable"]
    assert [each.verdict for each in found] == ["deny", "allow", "deny"]
    assert "`matches` cannot be applied" in found[2].errors["guard"]


@given(
    st.lists(st.sampled_from([*"aé.^$*?|()[]\n", "(?i)", r"\b", r"\w", r"\1", "{2}"]), max_size=5),
    st.text("aAéÉ \n", max_size=4),
)
def test_matches_agrees_with_the_evaluators_own(pieces, text):
    args = {"x": [text, "".join(pieces)]}
    own = compiler.environment().compile("args.x[0].matches(args.x[1])").eval(data={"args": args})
    expected = own.value() if isinstance(own.value(), bool) else "a regular expression is not valid"
    assert outcome("args.x[0].matches(args.x[1])", args["x"]) == expected


def test_a_bad_pattern_from_a_call_is_not_printed(capfd):
    assert "regular expression" in outcome("'a'.matches(args.x)", "(hunter2")
    assert capfd.readouterr().err == ""
