import itertools
from decimal import Decimal

import pytest
from rule_files import call_of, decide, policy_of

from wal_gateway.policy import ApprovalTerms, RecordedHistory, ToolSettings, in_scope, may_approve
from wal_gateway.policy.globs import Globs, covers, overlap
from wal_gateway.policy.model import Charge, CredentialSpec
from wal_gateway.policy_tools.simulate import MemoryHistory

REFUNDS = policy_of("""
    rules:
      - {id: small, allow: refund, principals: "support:*", when: args.amount <= 100}
      - {id: boss, allow: "*", principals: boss}
      - {id: large, ask: refund, when: args.amount > 100, approvers: "finance:*", expires: 1h30m}
      - {id: larger, ask: refund, when: args.amount > 500, self_approval: false}
      - {id: huge, deny: refund, when: args.amount > 1000, message: Call the bank}
""")


def limited(limit):
    return policy_of(f"""
        rules: [{{id: all, allow: "*"}}]
        limits: [{{id: cap, tools: "pay*", {limit}}}]
    """)


def spend(policy, history, amount=None, **fields):
    call = call_of(policy, "pay", {"amount": amount, "count": 3.0}, **fields)
    decision = policy.decide(call, history)
    assert policy.decide(call, RecordedHistory(decision.read)) == decision
    if decision.verdict == "allow":
        history.start(policy, call, decision)
    return decision


@pytest.mark.parametrize(
    ("principal", "amount", "verdict", "message"),
    [
        ("support:a", 5, "allow", ""),
        ("guest", 5, "deny", "The call to refund was denied: no rule allows it."),
        ("boss", 200, "ask", "The call to refund needs approval under the rule 'large'."),
        ("boss", 2000, "deny", "The call to refund was denied by the rule 'huge'. Call the bank."),
    ],
)
def test_deny_wins_then_ask_then_allow(principal, amount, verdict, message):
    decision = decide(REFUNDS, "refund", {"amount": amount}, principal=principal)
    assert (decision.verdict, decision.message) == (verdict, message)


def test_an_approver_must_satisfy_every_matching_ask():
    terms = decide(REFUNDS, "refund", {"amount": 600}).terms
    assert terms == (
        ApprovalTerms("large", ("finance:*",), True, 5400),
        ApprovalTerms("larger", (), False),
    )
    assert may_approve(terms, "finance:bo", ["finance:al"]) is None
    assert "not among the approvers of the rule 'large'" in may_approve(terms, "Finance:bo", [])
    assert "second person" in may_approve(terms, "finance:AL", ["other", "finance:al"])


def test_default_ask_takes_any_operator_and_names_an_allow_that_failed():
    policy = policy_of("{default: ask, rules: [{id: a, allow: t, when: args.n > 1}]}")
    decision = decide(policy, "t")
    assert (decision.verdict, decision.rule, decision.terms) == (
        "ask",
        None,
        (ApprovalTerms(None),),
    )
    assert decision.message.endswith("The rule 'a' could not be evaluated: args.n is missing.")


def test_a_rule_that_matched_decides_before_one_that_could_not_be_evaluated():
    policy = policy_of("rules: [{id: a, deny: t, when: args.n > 1}, {id: b, deny: t}]")
    decision = decide(policy, "t")
    assert (decision.rule, decision.errors) == ("b", {"a": "args.n is missing"})


def test_denies_ignore_letter_case_and_allows_do_not():
    policy = policy_of("""
        rules:
          - {id: a, allow: [db.*, Mail]}
          - {id: d, deny: DB.Drop, principals: "Intern:*", targets: "prod/*"}
    """)
    assert decide(policy, "db.drop", principal="intern:x", target="PROD/a\nb").rule == "d"
    assert decide(policy, "db.drop", principal="intern:x", target="test/a").rule == "a"
    assert decide(policy, "db.drop", principal="intern:x").errors == {"d": "the call has no target"}
    assert decide(policy, "db.drop", principal="admin").rule == "a"
    assert decide(policy, "mail").verdict == "deny"


@pytest.mark.parametrize(
    ("args", "verdict", "reason"),
    [
        ({"a": "ok"}, "allow", "rule"),
        ({"a": "ok", "b": None, "m": {"to": []}}, "allow", "rule"),
        ({"a": "ok", "b": "other"}, "deny", "default"),
        ({"a": "ok", "b": "bad"}, "deny", "rule"),
        ({"m": {"to": ["ok"]}}, "allow", "rule"),
        ({"m": [{"to": "ok"}, {"to": "bad"}]}, "deny", "rule"),
        ({"a": "ok", "m.to": "bad"}, "deny", "rule"),
        ({"a": "ok", "m": '{"to": "bad"}'}, "deny", "unevaluable"),
        ({"a": "ok", "b": 5}, "deny", "unevaluable"),
        ({"a": []}, "deny", "default"),
        ({"c": "ok"}, "deny", "unevaluable"),
    ],
)
def test_a_matcher_tests_those_of_its_arguments_that_the_call_has(args, verdict, reason):
    policy = policy_of("""
        rules:
          - {id: a, allow: t, args: {a|b|m.to: {text: ok}}}
          - {id: d, deny: t, args: {a | b | m.to: {text: bad}}}
    """)
    decision = decide(policy, "t", args)
    assert (decision.verdict, decision.reason) == (verdict, reason)


def test_a_child_run_can_only_narrow():
    def as_boss(**fields):
        return decide(REFUNDS, "refund", {"amount": 5}, principal="boss", **fields)

    assert as_boss(outer_principals=("support:a",), scopes=(("ref*",),)).verdict == "allow"
    assert as_boss(outer_principals=("guest", "support:a")).verdict == "deny"
    assert as_boss(scopes=(("*",), ("mail.*",))).reason == "narrowed"
    assert not in_scope("refund", [[]])


def test_sums_are_exact():
    policy, history = limited("sum: args.amount, max: 0.3"), MemoryHistory()
    assert spend(policy, history, 0.1).charges == (Charge("cap", "", "0.1"),)
    assert spend(policy, history, Decimal("0.2")).verdict == "allow"
    over = spend(policy, history, Decimal("1e-40"))
    assert (over.verdict, over.rule, over.reason) == ("deny", "cap", "limit")


def test_arithmetic_in_a_sum_is_decimal():
    policy = limited("sum: args.amount * args.count, max: 3.3")
    assert spend(policy, MemoryHistory(), Decimal("1.1")).charges[0].amount == "3.3"


@pytest.mark.parametrize(
    "amount", [-1, "5", None, True, float("nan"), Decimal("sNaN"), Decimal("1e-999999999"), 10**400]
)
def test_an_amount_that_could_undo_or_swamp_a_limit_cannot_be_evaluated(amount):
    decision = spend(limited("sum: args.amount, max: 10"), MemoryHistory(), amount)
    assert (decision.verdict, decision.reason, decision.charges) == ("deny", "unevaluable", ())


def test_a_window_slides():
    policy, history = limited("max: 2, per: 1m, then: ask, approvers: ops"), MemoryHistory(0)
    verdicts = []
    for second in (0, 30, 59, 60, 61):
        history.now = second * 10**6
        verdicts.append(spend(policy, history).verdict)
    assert verdicts == ["allow", "allow", "ask", "allow", "ask"]
    assert spend(policy, history).terms == (ApprovalTerms("cap", ("ops",)),)
    assert policy.decide(call_of(policy, "pay"), history, charge=False).verdict == "allow"


@pytest.mark.parametrize(
    ("by", "fields", "verdict"),
    [
        ("principal", {"principal": "b"}, "allow"),
        ("principal", {"principal": "b", "outer_principals": ("a",)}, "deny"),
        ("target", {"target": "y"}, "allow"),
        ("target", {"target": "x", "principal": "b"}, "deny"),
        ("run", {"run_id": "child"}, "deny"),
        ("all", {"principal": "b", "target": "y"}, "deny"),
    ],
)
def test_who_shares_a_limit(by, fields, verdict):
    policy, history = limited(f"max: 1, by: {by}"), MemoryHistory()
    spend(policy, history, principal="a", target="x")
    assert spend(policy, history, **fields).verdict == verdict


def test_a_denying_limit_wins_over_an_ask_and_a_denied_call_still_has_charges():
    policy = policy_of("{rules: [{id: a, ask: t}], limits: [{id: cap, tools: '*', max: 0}]}")
    assert (decide(policy, "t").rule, decide(policy, "t").terms) == ("cap", ())
    denied = decide(policy, "other")
    assert (denied.reason, denied.charges) == ("default", (Charge("cap", "", "1"),))


def test_settings_merge_to_the_stricter_and_the_narrowest_glob_names_the_credential():
    policy = policy_of("""
        tools:
          - {tools: "*", effect: read, labels: b, timeout: 2m, key: "{id}"}
          - {tools: pay.*, effect: idempotent, labels: [a], timeout: 500ms, secret: card}
          - {tools: pay.out, errors: unknown, key: "{ref}", target: "bank/{iban}"}
        credentials:
          - {id: any, tools: "*", identity: nobody}
          - {id: pay, tools: pay.*, identity: svc, scope: [w], secret: {vault: "kv/pay#token"}}
    """)
    assert policy.settings("pay.out") == ToolSettings(
        "idempotent", ("a", "b"), 0.5, "{ref}", "bank/{iban}", ("card",), "unknown"
    )
    assert policy.settings("x") == ToolSettings("read", ("b",), 120, "{id}")
    assert policy.credential("pay.out") == CredentialSpec(
        "pay", "svc", ("w",), "vault", "kv/pay#token"
    )
    assert policy.credential("x") == CredentialSpec("any", "nobody")
    assert REFUNDS.credential("x") is None


def test_explain_says_which_part_of_each_rule_failed():
    call = call_of(REFUNDS, "refund", {"amount": 200}, principal="support:a")
    explanation = REFUNDS.explain(call, MemoryHistory())
    assert explanation.decision.rule == "large"
    assert [(f.id, f.status, f.part) for f in explanation.findings] == [
        ("huge", "unmatched", "when"),
        ("large", "matched", None),
        ("larger", "unmatched", "when"),
        ("boss", "unmatched", "principals"),
        ("small", "unmatched", "when"),
    ]


def test_explain_works_from_recorded_facts_that_lack_what_other_rules_read():
    policy = policy_of("rules: [{id: a, allow: t, when: size(run.labels) > 0}, {id: d, deny: t}]")
    explanation = policy.explain(call_of(policy, "t"), RecordedHistory(decide(policy, "t").read))
    assert explanation.decision.rule == "d"
    assert "did not record" in explanation.findings[1].cause


def test_a_glob_with_many_stars_fails_on_a_long_name_without_backtracking():
    assert not Globs(["*a" * 30 + "*b", "x*"]).match("a" * 16384)


def test_overlap_and_cover_agree_with_trying_every_short_name():
    def words(letters, longest):
        return [
            "".join(w) for n in range(longest + 1) for w in itertools.product(letters, repeat=n)
        ]

    names = words("ab", 6)
    matched = {glob: set(filter(Globs([glob]).match, names)) for glob in words("ab*?", 3)}
    for first, second in itertools.product(matched, repeat=2):
        assert overlap(first, second) == bool(matched[first] & matched[second])
        assert not covers(first, second) or matched[first] >= matched[second]
