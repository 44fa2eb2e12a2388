"""What people report against permission systems, from files on disk."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rule_files import decide, deny_when, policy_of

from wal_gateway.policy import load_policy
from wal_gateway.records import values

ALLOW_ALL = {"id": "all", "allow": "*"}


@pytest.fixture
def load(tmp_path):
    def load(*rules, base_dir=tmp_path):
        (tmp_path / "policy.yaml").write_text(json.dumps({"version": 1, "rules": rules}))
        return load_policy(tmp_path / "policy.yaml", str(base_dir))

    return load


def rule(verb, **args):
    return {"id": verb, verb: "t", "args": args}


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"amount": "500"}, "args.amount is a string"),
        ({"amount": None}, "args.amount is null"),
        ({"amount": float("nan")}, "args.amount is not a finite number"),
        ({}, "args.amount is missing"),
    ],
)
def test_a_deny_that_cannot_be_evaluated_denies_with_the_rule_and_the_cause(args, cause):
    decision = decide(deny_when("args.amount > 100"), "t", args)
    assert (decision.verdict, decision.rule, decision.reason) == ("deny", "guard", "unevaluable")
    assert cause in decision.errors["guard"]
    assert cause in decision.message
    assert "'guard'" in decision.message
    assert "500" not in decision.message


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("git status | wc -l", "allow"),
        ('wc "a;b"', "allow"),
        ("git status && touch x", "deny"),
        ("git status > f", "deny"),
        ("./git status", "deny"),
        ("sh -c 'git status'", "deny"),
    ],
)
def test_an_allow_covers_a_command_line_only_if_it_covers_every_command(load, line, verdict):
    policy = load(rule("allow", line={"command": ["git status", "wc"]}))
    assert decide(policy, "t", {"line": line}).verdict == verdict


@pytest.mark.parametrize(
    ("line", "verdict", "reason"),
    [
        ("ls; git push", "deny", "rule"),
        ("/usr/bin/git push", "deny", "rule"),
        ("X=1 git push", "deny", "rule"),
        ("git push $REMOTE", "deny", "rule"),
        ("grep push notes", "allow", "rule"),
        ("ls $HOME", "ask", "unreadable"),
    ],
)
def test_a_deny_finds_a_command_anywhere_in_a_line(load, line, verdict, reason):
    policy = load(ALLOW_ALL, rule("deny", line={"command": "git push"}))
    decision = decide(policy, "t", {"line": line})
    assert (decision.verdict, decision.reason) == (verdict, reason)
    assert bool(decision.terms) == (verdict == "ask")


def test_an_unreadable_line_never_softens_a_default_deny(load):
    policy = load(rule("deny", line={"command": "git push"}))
    assert decide(policy, "t", {"line": "ls $HOME"}).verdict == "deny"


@pytest.mark.parametrize("path", ["../secret/k", Path("../secret/k"), "/srv/SECRET/k"])
def test_a_denied_folder_is_denied_however_it_is_spelt(load, path):
    policy = load(ALLOW_ALL, rule("deny", path={"path": "/srv/secret/**"}), base_dir="/srv/app")
    decision = decide(policy, "t", {"path": values.plain(values.to_tree(path))})
    assert (decision.verdict, decision.reason) == ("deny", "rule")
    assert decide(policy, "t", {"path": "notes"}).verdict == "allow"


def test_a_symlink_does_not_lead_out_of_an_allowed_folder(load, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/out").symlink_to(tmp_path)
    policy = load(rule("allow", path={"path": "work/**"}))
    assert policy.reads_paths("t")
    assert not policy.reads_paths("other")
    assert decide(policy, "t", {"path": "work/a"}).verdict == "allow"
    assert decide(policy, "t", {"path": "work/out/a"}).verdict == "deny"


def test_a_relative_path_without_a_working_directory_cannot_be_evaluated(load):
    policy = load(ALLOW_ALL, rule("deny", path={"path": "/srv/secret/**"}))
    paths = policy.resolve_paths("t", {"path": "a"}, None)
    assert decide(policy, "t", {"path": "a"}, paths=paths).reason == "unevaluable"


def test_a_list_is_denied_if_any_is_and_allowed_only_if_all_are(load):
    both, one = {"paths": ["ok.txt", "secret.env"]}, {"paths": ["ok.txt"]}
    for policy in (
        load(ALLOW_ALL, rule("deny", paths={"path": "**/*.env"})),
        load(rule("allow", paths={"path": "*.txt"})),
    ):
        assert decide(policy, "t", both).verdict == "deny"
        assert decide(policy, "t", one).verdict == "allow"


@pytest.mark.parametrize(
    ("url", "verdict"),
    [
        ("https://API.shop.test:443/x", "allow"),
        ("myshop.test", "deny"),
        ("other.test/?u=a.shop.test", "deny"),
    ],
)
def test_an_allowed_host_is_the_parsed_host(load, url, verdict):
    policy = load(rule("allow", url={"host": "*.shop.test"}))
    assert decide(policy, "t", {"url": url}).verdict == verdict


def test_unquoted_no_and_off_are_names():
    policy = policy_of("rules: [{id: 007, allow: [NO, off], principals: [true, 1.10]}]")
    assert decide(policy, "NO", principal="true").rule == "007"
    assert decide(policy, "off", principal="1.10").verdict == "allow"


RULES = st.lists(
    st.tuples(
        st.sampled_from(["allow", "allow", "ask", "deny"]),
        st.sampled_from(["a.x", "a.*", "*", "b"]),
        st.sampled_from(
            [
                {},
                {"when": "args.n > 1"},
                {"when": "args.n < 3 && run.calls('*') == 0"},
                {"principals": "u*"},
                {"targets": "prod"},
                {"args": {"line": {"command": "rm"}}},
            ]
        ),
    ),
    max_size=7,
)


@settings(max_examples=60)
@given(RULES, st.randoms(use_true_random=False))
def test_shuffled_rules_and_files_give_the_same_decisions(parts, random):
    entries = [
        ("rules", {"id": f"r{n}", verb: tool, **more}) for n, (verb, tool, more) in enumerate(parts)
    ]
    entries += [
        ("limits", {"id": "l1", "tools": "a.*", "sum": "args.n", "max": 1, "then": "ask"}),
        ("limits", {"id": "l2", "tools": "a.x", "sum": "args.n", "max": 0, "then": "ask"}),
        ("tools", {"tools": "*", "effect": "read", "labels": ["x"], "key": "k"}),
        ("tools", {"tools": "a.*", "effect": "write", "labels": ["y"], "key": "j"}),
    ]

    def outcomes():
        random.shuffle(entries)
        files = [{"version": 1} for _ in range(3)]
        for key, entry in entries:
            random.choice(files).setdefault(key, []).append(entry)
        policy = policy_of(*map(json.dumps, files))
        return [
            (policy.settings(tool), decide(policy, tool, args, principal=principal))
            for tool in ("a.x", "b")
            for args in ({}, {"n": 0, "line": "ls $X"}, {"n": 2, "line": "rm x"})
            for principal in ("user", "other")
        ]

    assert outcomes() == outcomes()
