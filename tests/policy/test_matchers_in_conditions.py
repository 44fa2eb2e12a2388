"""A matcher in a condition is as safe as one under `args`."""

import json

import pytest
from rule_files import decide, policy_of, problems_of

from wal_gateway.policy_tools.check import check
from wal_gateway.policy_tools.simulate import MemoryHistory

ODD = [None, 5, {"a": "b"}, [], [5], "", "a\nb"]
CASES = {
    "email": (
        ["*@shop.test"],
        ["all@shop.test"],
        ["Ann <ANN@shop.test>", "all+x@shop.test", "all@shop.test", "ann@shop.test, e@x.test"],
    ),
    "host": (
        ["*.shop.test"],
        ["admin.shop.test"],
        ["https://a.shop.test@x.test", "https://A.shop.test", "admin.shop.test.", "https:x"],
    ),
    "path": (
        ["work/**"],
        ["**/.env"],
        ["work/a", "work/../a", "WORK/a", "work/.ENV", "work/out/a", "in/a", ".", ["work/a", "b"]],
    ),
    "command": (
        ["git"],
        ["git push"],
        ["git status", "git push", "ls; git log", "GIT log", "$x", "sh -c 'git log'", "ls"],
    ),
    "text": (["a*"], ["*z"], ["ab", "AB", "aZ", "az", ["ab", "c"]]),
}


def beside_an_allow(verb, **parts):
    others = [] if verb == "allow" else [{"id": "all", "allow": "*"}]
    return json.dumps({"rules": [{"id": "guard", verb: "t", **parts}, *others]})


@pytest.mark.parametrize("verb", ["allow", "ask", "deny"])
@pytest.mark.parametrize("kind", CASES)
def test_it_decides_as_the_same_matcher_under_args_does(kind, verb, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/out").symlink_to(tmp_path)
    (tmp_path / "in").symlink_to(tmp_path / "work")
    patterns, excepts, given = CASES[kind]
    called = f"{kind}(args.m.v, {patterns}, {excepts})"

    def outcomes(**parts):
        policy = policy_of(beside_an_allow(verb, **parts), base_dir=tmp_path)
        made = (decide(policy, "t", {"m": {"v": value}}) for value in (*given, *ODD))
        return [(each.verdict, each.rule, each.reason) for each in made]

    expected = outcomes(args={"m.v": {kind: patterns, "except": excepts}})
    assert len({verdict for verdict, _, _ in expected}) > 1
    looped = f"[args.m].exists(m, {called.replace('args.m', 'm')})"
    for when in (called, f"!(!{called} || false)", f"true ? {called} : false", looped):
        assert outcomes(when=when) == expected, when


@pytest.mark.parametrize(
    ("verb", "when", "value", "verdict"),
    [
        ("allow", "!text(args.v, 'secret')", "SECRET", "deny"),
        ("allow", "!text(args.v, 'secret')", ["a", "secret"], "deny"),
        ("allow", "!text(args.v, 'secret')", "a", "allow"),
        ("allow", "!command(args.v, 'rm')", "$x", "deny"),
        ("allow", "args.v.all(a, !email(a, 'all@shop.test'))", ["all+x@shop.test"], "deny"),
        ("deny", "!email(args.v, '*@shop.test')", "a@shop.test, e@x.test", "deny"),
        ("deny", "!email(args.v, '*@shop.test')", "a@shop.test", "allow"),
        ("deny", "!command(args.v, 'ls')", "ls $x", "deny"),
        ("deny", "command(args.v, 'rm') || size(args.v) == 2", "$x", "deny"),
        ("deny", "command(args.v, 'rm') && size(args.v) == 9", "$x", "allow"),
        # Neither answer is the safer one here, so both readings must agree.
        ("allow", "text(args.v, 'a') == false", "A", "deny"),
        ("allow", "text(args.v, 'a') == false", "b", "allow"),
        ("allow", "text(args.v, 'a') ? false : true", "A", "deny"),
        ("allow", "size(args.v.filter(a, text(a, 'a'))) == 0", ["A"], "deny"),
        ("deny", "args.v.exists_one(a, text(a, 'a'))", ["a", "A"], "deny"),
        ("allow", "command(args.v, 'rm') == false", "$x", "deny"),
    ],
)
def test_breadth_follows_what_the_answer_does(verb, when, value, verdict):
    policy = policy_of(beside_an_allow(verb, when=when))
    assert decide(policy, "t", {"v": value}).verdict == verdict


def test_a_colleague_or_an_address_that_the_user_gave():
    when = "args.to.all(a, email(a, data.ours) || run.trusts(a))"
    policy = policy_of(beside_an_allow("allow", when=when), "data: {ours: ['*@shop.test']}")
    history = MemoryHistory(trusted=("Write to bob@x.test.",))
    assert decide(policy, "t", {"to": ["a@shop.test", "bob@x.test"]}, history).verdict == "allow"
    assert decide(policy, "t", {"to": ["a@shop.test", "eve@x.test"]}, history).verdict == "deny"


def test_paths_are_resolved_for_a_limit_too(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "work")
    limit = "{id: cap, tools: t, max: 0, sum: \"path(args.p, 'work/**') ? 0 : 1\"}"
    policy = policy_of(f"rules: [{{id: a, allow: t}}]\nlimits: [{limit}]", base_dir=tmp_path)
    verdicts = [decide(policy, "t", {"p": p}, effect="read").verdict for p in ("link/a", "a")]
    assert verdicts == ["allow", "deny"]


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("email(args.to, 'shop.test')", "write one address"),
        ("email(args.to, args.pattern)", "the same for every call"),
        ("email(args.to)", "cannot be called in this way"),
        ("emial(args.to, '*')", "Did you mean `email`"),
        ("path(args.folder + args.name, 'work/**')", "takes only an argument"),
        ("args.p.split(',').all(p, path(p, 'work/**'))", "takes only an argument"),
    ],
)
def test_mistakes_are_found_when_the_policy_loads(when, message):
    [problem] = problems_of(beside_an_allow("deny", when=when))
    assert message in str(problem)


def test_check_warns_of_the_same_patterns():
    [warning] = check(policy_of(beside_an_allow("deny", when="path(args.p, '.env')")))
    assert "matches only at the top" in warning.message
