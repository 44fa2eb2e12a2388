"""`compare:`, `formerly:` and `errors:`."""

import itertools

import pytest
from rule_files import policy_of, problems_of

from wal_gateway.policy_tools.check import check


def file_of(*entries):
    return "\n".join(["tools:", *(f"- {{{entry}}}" for entry in entries)])


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"*": "unknown", "pay.out": "no_effect"}, "no_effect"),
        ({"*": "unknown", "pay.*": "no_effect"}, "no_effect"),
        ({"*": "no_effect", "pay.out": "failed"}, "failed"),
        ({"*": "no_effect", "pay.*": "unknown"}, "unknown"),
        ({"*": "unknown", "pay.out": "failed"}, "unknown"),
        ({"pay.*": "no_effect", "*.out": "failed"}, "failed"),
        ({"pay.*": "no_effect", "*.out": "unknown"}, "unknown"),
        ({"mail.*": "no_effect"}, "failed"),
    ],
)
def test_only_the_narrowest_glob_can_declare_errors_harmless(entries, expected):
    for order in itertools.permutations(entries.items()):
        stated = (f"tools: '{glob}', errors: {errors}" for glob, errors in order)
        policy = policy_of(file_of(*stated, "tools: pay.out, timeout: 1s"))
        assert policy.settings("pay.out").errors == expected


def test_the_narrowest_compare_wins():
    policy = policy_of(
        file_of(
            "tools: db.*, compare: [sql, db]",
            "tools: '*.run', timeout: 1s",
            "tools: db.*, compare: [db, sql]",
            "tools: db.run, compare: sql",
            "tools: db.vacuum, compare: []",
        )
    )
    found = [policy.settings(t).compare for t in ("db.query", "db.run", "db.vacuum", "other")]
    assert found == [("db", "sql"), ("sql",), (), None]


def test_former_names_are_known_from_both_ends():
    policy = policy_of(file_of("tools: c, formerly: [b, a]"), file_of("tools: c, formerly: b"))
    assert (policy.settings("c").formerly, policy.settings("c").renamed_to) == (("a", "b"), None)
    assert (policy.settings("a").formerly, policy.settings("a").renamed_to) == ((), "c")


@pytest.mark.parametrize(
    ("entries", "line", "message"),
    [
        (["tools: a.*, compare: x", "tools: '*.b', compare: y"], 3, "one `compare` list from"),
        (["tools: a.*, formerly: x"], 2, "for one tool, named in full"),
        (["tools: [a, b], formerly: x"], 2, "for one tool, named in full"),
        (["tools: a, formerly: x.*"], 2, "`x.*` is not one tool's name"),
        (["tools: a, formerly: a"], 2, "the tool's own name"),
        (["tools: a, formerly: x", "tools: b, formerly: x"], 3, "former name of `a` at a.yaml:2"),
        (["tools: a, formerly: b", "tools: b, formerly: c"], 3, "`b` is itself a former name"),
        (["tools: a, errors: none"], 2, "`failed`, `unknown` or `no_effect`"),
    ],
)
def test_mistakes_are_load_errors(entries, line, message):
    [problem] = problems_of(file_of(*entries))
    assert message in problem.message
    assert problem.position.line == line
    assert problem.suggestion


def test_check_warns_of_names_that_cannot_be_compared():
    policy = policy_of(file_of("tools: db.*, compare: [sql, sqll, pw]", "tools: '*', secret: pw"))
    misspelt, secret = check(policy, {"db.run": {"sql": {}, "pw": {}}})
    assert "`db.run` has no argument `sqll`" in misspelt.message
    assert misspelt.suggestion == "Did you mean `sql`?"
    assert "`pw` is secret" in secret.message
