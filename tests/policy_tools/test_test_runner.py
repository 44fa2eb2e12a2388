from rule_files import policy_of

from wal_gateway.policy_tools.test_runner import run_tests

RULES = """
    rules:
      - {id: all, allow: [read, pay, drop]}
      - {id: also, allow: pay}
      - {id: prod, deny: drop, targets: "prod/*"}
      - {id: once, ask: pay, when: run.calls('pay') > 0 || 'web' in run.labels}
      - {id: writes, ask: [read, other], when: effect == 'write'}
      - {id: double, deny: twice, when: args.n * 2.0 > 9.0 || has(args.pin)}
      - {id: twice, allow: twice}
    limits:
      - {id: cap, tools: pay, max: 2, by: principal}
    tools:
      - {tools: read, effect: read, labels: web}
      - {tools: drop, target: "{env}/{table}"}
      - {tools: twice, secret: pin}
"""


def report_of(*tests, tools=None):
    lines = [f"- {{name: t{n}, {test}}}" for n, test in enumerate(tests)]
    return run_tests(policy_of(RULES, "\n".join(["tests:", *lines])), tools)


def test_tests_see_earlier_calls_and_the_policys_word_on_tools():
    report = report_of(
        "tool: pay, expect: allow, rule: also",
        "tool: pay, after: [{tool: read}], expect: ask",
        "tool: pay, labels: web, expect: ask, rule: once",
        "tool: pay, principal: a, after: [{tool: pay}, {tool: pay}], expect: deny, rule: cap",
        "tool: pay, after: [{tool: pay, principal: b}, {tool: pay}], expect: ask",
        "tool: drop, args: {env: prod, table: t}, target: test/t, expect: deny, rule: prod",
        "tool: other, expect: ask",
        "tool: other, effect: read, expect: deny",
        "tool: twice, args: {n: 1.0, pin: 1}, expect: allow",
    )
    assert len(report.results) == 9
    assert report.failures == ()
    assert [(each.id, str(each.position)) for each in report.unreached] == [
        ("double", "a.yaml:7:5")
    ]


def test_a_failure_says_what_happened_and_where():
    report = report_of(
        "tool: pay, expect: deny",
        "tool: pay, expect: allow, rule: once",
        "tool: pay, after: [{tool: nope}], expect: ask",
        "tool: drop, expect: deny",
    )
    first, second, third, fourth = (result.failure for result in report.failures)
    assert str(report.failures[1].position) == "b.yaml:3:3"
    assert first == "Expected deny, and got allow by 'all'."
    assert second == "Expected allow by 'once', and got allow by 'all'."
    assert "Earlier call 1 did not count" in third
    assert "its target cannot be made" in fourth


def test_an_allow_that_was_overruled_is_not_reached():
    report = report_of("tool: drop, args: {env: prod, table: t}, expect: deny")
    unreached = {(each.kind, each.id) for each in report.unreached}
    assert {("rule", "all"), ("limit", "cap")} <= unreached
    assert ("rule", "prod") not in unreached


def test_arguments_take_the_types_that_real_tools_declare():
    test = "tool: twice, args: {n: 1}, expect: allow"
    assert "does not mix int and double" in report_of(test).failures[0].failure
    assert report_of(test, tools={"twice": {"n": {"type": "number"}}}).failures == ()
