import os
import pickle
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rule_files import decide, policy_of, problems_of

from wal_gateway.errors import PolicyError
from wal_gateway.policy import InvalidPolicy, load_policy, read_sources
from wal_gateway.policy.sources import MAX_BYTES

RULE = "rules:\n  - id: a\n    deny: t\n"
GOOD = "version: 1\n\nrules:\n  - id: good\n    allow: t\n    when: >\n      args.n > 1\n"


def test_every_problem_is_shown_at_once_like_a_compilers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("rules")
    (tmp_path / "rules/a.yaml").write_text(GOOD)
    (tmp_path / "rules/b.yaml").write_text(
        "rules:\n  - id: good\n    deny: ''\n    wehn: x\n    when: arg.n > 1\n    when: 'true'\n"
    )
    with pytest.raises(PolicyError) as caught:
        load_policy("rules")
    assert str(caught.value).split("\n\n") == [
        "rules/b.yaml:2:9: error: the id `good` is already used at rules/a.yaml:4:9\n"
        " 2 |   - id: good\n"
        "   |         ^\n"
        "   = Rename one of them.",
        "rules/b.yaml:3:11: error: a tool name or glob cannot be empty\n"
        " 3 |     deny: ''\n"
        "   |           ^\n"
        "   = Fill it in, or remove it.",
        "rules/b.yaml:4:5: error: `wehn` is not a key of a rule\n"
        " 4 |     wehn: x\n"
        "   |     ^\n"
        "   = Did you mean `when`?",
        "rules/b.yaml:5:11: error: `arg.n` is not known\n"
        " 5 |     when: arg.n > 1\n"
        "   |           ^\n"
        "   = Did you mean `args.n`?",
        "rules/b.yaml:6:5: error: the key `when` is repeated\n"
        " 6 |     when: 'true'\n"
        "   |     ^\n"
        "   = Merge it with the one on line 5, or put `- ` before it if it starts a new entry.",
        "The policy has 5 errors, so none of it was loaded.",
    ]
    assert pickle.loads(pickle.dumps(caught.value)).problems == caught.value.problems


@pytest.mark.parametrize(
    ("line", "place", "message", "suggestion"),
    [
        ("when: ! args.ok", "4:11", "as a tag", "single quotes"),
        ("when: !args.ok", "4:11", "as a tag", "single quotes"),
        ("principals: *.x", "4:17", "as an alias", "single quotes"),
        ("principals: &p x", "4:17", "as an anchor", "single quotes"),
        ('when: "x" in run.labels', "4:15", "not valid YAML", "single quotes"),
        ("principals: [a", "4:17", "not valid YAML", "Close the bracket"),
        ('message: "\\U99999999"', "4:5", "not valid YAML", "single quotes"),
        ("when:", "4:5", "`when` has no value", "Write a CEL expression"),
        ("when: args.a and args.b", "4:18", "not valid CEL", "`and` as `&&`"),
        ("when: not args.a", "4:15", "not valid CEL", "`not` as `!`"),
        ("when: amount > 1", "4:11", "`amount` is not known", "`args.amount`"),
        ("when: run.call('x') > 1", "4:11", "`run.call` is not known", "`run.calls`"),
        ("when: args.a.startswith('x')", "4:18", "`startswith`", "`startsWith`"),
        ("when: args.a.matches('(')", "4:26", "invalid regular expression", "RE2"),
        ("when: args.a.matches('\\d')", "4:26", "escape", "raw string"),
        ("when: args.a.matches('\\bdrop\\b')", "4:26", "backspace", "raw string"),
        ("when: args.dry-run", "4:20", "`run` is not known", "`args['dry-run']`"),
        ("when: now - duration('1y') > now", "4:26", "Duration", "`1h30m`"),
        ("when: now.getHours('Paris') > 9", "4:24", "", "Europe/Paris"),
        ("when: effect == 'raed'", "4:21", "not an effect", "`read`"),
        ("when: size(args.a) > 0.5", "4:24", "(int, double)", "`2.0`"),
        ("when: principal", "4:11", "true or false", "Compare it"),
        ("when: >\n      'é' == tool &&\n      foo", "6:7", "`foo`", "`args.foo`"),
        ("when: " + "args.a + " * 29 + "args.a > 1", "4:11", "nested too deeply", "Simplify"),
        ("if: x", "4:5", "not a key of a rule", "`when`"),
        ("allow: u", "4:5", "both `deny` and `allow`", "Keep one"),
        ("approvers: x", "4:5", "nobody is asked", "make this an `ask`"),
        ("principals: []", "4:17", "empty list", "remove the key"),
        ("principals: '{a,b}:*'", "4:17", "not a name or glob", "write a list"),
        ("principals: a\u200bb", "4:17", "invisible", "Type it again"),
        ("args: {p: {paht: x}}", "4:16", "not a key of a matcher", "`path`"),
        ("args: {p: work/**}", "4:15", "cannot be text", "Write a matcher"),
        ("args: {u: {host: 'https://a.test/'}}", "4:22", "host", ""),
    ],
)
def test_a_mistake_in_a_rule_has_a_place_and_a_remedy(line, place, message, suggestion):
    [problem] = problems_of(f"{RULE}    {line}\n")
    assert str(problem.position) == f"a.yaml:{place}"
    assert message in problem.message
    assert suggestion in problem.suggestion


CREDENTIALS = "credentials:\n- {id: a, tools: 'a.*', identity: x}\n"


@pytest.mark.parametrize(
    ("text", "place", "message", "suggestion"),
    [
        ("", "1:1", "empty", "`version: 1`"),
        ("# rules to come\n", "1:1", "half-written", "`version: 1`"),
        ("rules:\n", "1:1", "has no value", "`- `"),
        ("rules:\n- id: a\n", "2:3", "needs `allow`, `ask` or `deny`", "Add one"),
        ("rules:\n- deny: t\n", "2:3", "needs `id`", "Add `id:`"),
        ("rules:\n- id: a\n  deny: a, b\n", "3:9", "not a tool name", "`[a, b]`"),
        ("rules:\n- id: a\n  deny:\n    a\n    b\n", "4:5", "not a tool name", "`[a, b]`"),
        ("rules:\n\t- id: a\n", "2:1", "not valid YAML", "not tabs"),
        ("# a\n%YAML 1.1\n---\nversion: 1\n", "2:1", "directives", "Remove"),
        ("version: 1\n---\nversion: 1\n", "3:1", "second YAML document", "file of its own"),
        ("version: 2", "1:10", "`2` is not `1`", "`1`"),
        ("version: 1\0", "1:11", "U+0000", "UTF-8"),
        ("default: allow", "1:10", "not `deny` or `ask`", 'allow: "*"'),
        ("default: ask", "1:1", "`default` is `deny` at a.yaml:1:1", "one file"),
        ("tests: " + "[" * 3000, "1:48", "levels deep", "Flatten"),
        ("limits: [{id: a, tools: t, max: -1}]", "1:33", "0 or more", "no sign"),
        ("limits: [{id: a, tools: t, max: 1, per: 60}]", "1:41", "not a duration", "`30s`"),
        ("limits: [{id: a, tools: t, max: 1, sum: tool}]", "1:41", "a number", "args.amount"),
        ("tools: [{tools: t, key: {id}}]", "1:25", "mapping", "needs quotes"),
        ("tools: [{tools: t, key: '{0}'}]", "1:25", "not a valid template", "{order_id}"),
        ("tools: [{tools: t, key: a}, {tools: t, key: b}]", "1:37", "one key", "overlap"),
        (CREDENTIALS + "- {id: b, tools: '*.b', identity: y}", "3:18", "one credential", "overlap"),
        (
            CREDENTIALS + "- {id: b, tools: b, identity: y, secret: {vault: x}}",
            "3:50",
            "",
            "#field",
        ),
        (RULE + "tests: [{name: x, tool: t, expect: deny, rule: A}]", "4:48", "no rule", "`a`"),
    ],
)
def test_a_mistake_in_one_file_of_two_loads_nothing(text, place, message, suggestion):
    [problem] = problems_of("default: deny", text)
    assert str(problem.position) == f"b.yaml:{place}"
    assert message in problem.message
    assert suggestion in problem.suggestion


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"```yaml\n{RULE}```", "Markdown fence"),
        ("version:\xa01\ndefault: deny", "1:9: error: this is U+00A0 NO-BREAK SPACE"),
        (RULE + "\xa0\xa0  when: args.a\n    message: m", "a0"),
        ("default: \uff44eny", "FULLWIDTH LATIN SMALL LETTER D"),
        (RULE.replace("t\n", "\uff54\n"), "FULLWIDTH LATIN SMALL LETTER T"),
        (RULE.replace("t\n", "\u201ct\u201d\n"), "curly quotes"),
        (RULE.replace("t\n", "'!t'\n"), "only wildcards"),
        (RULE.replace("t\n", "t.+\n"), "only wildcards"),
        (RULE + "    principals: \u201cu:*\u201d", "curly quotes"),
        (RULE + "    args: {q: {text: \u2018*drop*\u2019}}", "curly quotes"),
        (RULE + "    args: {c: {command: rm \u2013rf}}", "EN DASH"),
        (RULE + "    args: {c: {command: 'rm, mv'}}", "write a list"),
        (RULE + "    when: args.c == \u201cEUR\u201d", "LEFT DOUBLE QUOTATION MARK"),
        (RULE + "    when: args.a\xa0> 1", "NO-BREAK SPACE"),
        (RULE + "    when: 1 < args.a < 5", "do not chain"),
        (RULE + "    when: args.c == 'a' || 'b'", "whole comparison"),
        (RULE + "    when: args.c not in ['a']", "!(x in y)"),
    ],
)
def test_what_is_pasted_or_brought_from_another_language_is_refused_with_its_cause(text, said):
    assert said.lower() in str(problems_of(text)[0]).lower()


def test_curly_quotes_that_are_meant_can_be_quoted():
    policy = policy_of(RULE + "    args: {q: {text: '\u201c*'}}\n    message: \u201cNo\u201d")
    assert decide(policy, "t", {"q": "\u201ca"}).rule == "a"


def test_a_reload_compiles_only_the_conditions_that_changed():
    old, new = policy_of(GOOD), policy_of(GOOD + "  - {id: b, deny: t, when: args.n > 2}")
    conditions = {rule.id: rule.when for rule in new.contents.rules}
    assert conditions["good"] is old.contents.rules[0].when is not conditions["b"]


def test_source_text_cannot_drive_the_terminal():
    for text in ("version: 1\x1b[2J", '"\\e[2J": 1'):
        [problem] = problems_of(text)
        assert "\x1b" not in str(problem)
        assert "\\x1b" in str(problem)


@settings(max_examples=200)
@given(
    st.integers(0, len(GOOD)),
    st.integers(0, 6),
    st.text("\n\t -:[]{}'\"!&*|>%#?,\\.a1é\x85\u2028", max_size=4),
)
def test_any_edit_loads_or_is_reported(start, length, typed):
    try:
        policy = policy_of(GOOD[:start] + typed + GOOD[start + length :])
    except InvalidPolicy as error:
        assert all(p.suggestion and p.position.line >= 1 for p in error.problems)
    else:
        assert decide(policy, "t", {"n": 2}).verdict in ("allow", "deny")


@pytest.mark.parametrize(
    "saved", [GOOD.replace("\n", "\r\n"), "\ufeff" + GOOD, GOOD.replace("\n", "\r")]
)
def test_line_ends_and_a_byte_order_mark_do_not_change_the_policy(tmp_path, saved):
    (tmp_path / "a.yaml").write_bytes(saved.encode())
    policy = load_policy(tmp_path / "a.yaml")
    assert policy.digest == policy_of(GOOD).digest != policy_of(GOOD + "#").digest
    assert decide(policy, "t", {"n": 2}).rule == "good"


def test_a_folder_loads_rule_files_at_any_depth_and_skips_what_editors_leave(tmp_path):
    (tmp_path / "team/.git").mkdir(parents=True)
    (tmp_path / "team/loop").symlink_to(tmp_path)
    (tmp_path / ".#a.yaml").symlink_to("someone@host.1")
    for name in (
        "A.YML",
        "team/b.Yaml",
        "a.yaml~",
        "#a.yaml#",
        ".a.yaml.swp",
        "team/.git/c.yml",
        "x.md",
    ):
        (tmp_path / name).write_text("version: 1")
    assert [source.name for source in read_sources(tmp_path)] == ["A.YML", "team/b.Yaml"]


def test_a_config_map_is_read_once_and_follows_its_swap(tmp_path):
    (tmp_path / "a.yaml").symlink_to("..data/a.yaml")
    for version in ("..1", "..2"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "a.yaml").write_text(f"# {version}")
        (tmp_path / "..new").symlink_to(version)
        (tmp_path / "..new").rename(tmp_path / "..data")
        assert [source.text for source in read_sources(tmp_path)] == [f"# {version}"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda file: file.parent.rmdir(), "no policy at .* `wal-gateway init`"),
        (lambda file: None, "holds no .yaml or .yml file"),
        (lambda file: file.write_text("version: 1", "utf-16"), "a.yaml:1: .* but UTF-16"),
        (lambda file: file.write_bytes(b"#\n# caf\xe9"), "a.yaml:2: .* 0xE9 .* code page"),
        (lambda file: file.write_bytes(b"#" * (MAX_BYTES + 1)), "larger than 4 MiB"),
        (lambda file: file.symlink_to("gone"), "broken link"),
        (os.mkfifo, "not a regular file"),
    ],
)
def test_files_that_cannot_be_read_say_why(tmp_path, make, message):
    make(tmp_path / "a.yaml")
    with pytest.raises(PolicyError, match=message):
        load_policy(tmp_path)


def test_the_evaluator_and_the_matchers_are_imported_only_by_rules_that_use_them():
    script = (
        "import sys, wal_gateway.policy as p\n"
        "assert 'ruamel.yaml' not in sys.modules\n"
        f"p.compile_policy([p.Source('a', {RULE!r})], base_dir='/')\n"
        "assert not {'cel_expr_python', 'wal_gateway.policy.matchers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
