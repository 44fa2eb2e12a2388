"""Rule files, schemas and durations as people and their generators write them."""

import json

import pytest
from rule_files import decide, deny_when, policy_of, problems_of
from support import cli, cli_json

from wal_gateway import Denied, PolicyError
from wal_gateway.gateway.adapter import Adapter, ToolCall
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.policy import Source, compile_policy, load_policy

STOP = "# No payments.\nversion: 1\nrules:\n  - {id: stop, deny: pay}\n"
NUMBER = {"$ref": "#/$defs/Number"}


def executor(site, condition, schema):
    site.policy(f"rules: [{{id: all, allow: '*'}}, {{id: big, deny: pay, when: '{condition}'}}]")
    schema = {**schema, "$defs": {"Number": {"type": "number"}, **schema.get("$defs", {})}}
    return site.gateway().executor(lambda name, args: "ran", schemas={"pay": schema})


@pytest.mark.parametrize(
    "amount",
    [
        {"type": "number", "nullable": True},
        {"type": "number", "x-nullable": True},
        {"type": "NUMBER", "nullable": True},
        {"type": ["number", "null"]},
        {"type": ["number", None]},
        {"type": "number", "default": None},
        {"type": "number", "enum": [5, 500, None]},
        {"enum": [5.0, 500.0, None]},
        {"anyOf": [NUMBER, {"const": None}]},
        {"oneOf": [NUMBER], "nullable": True},
        {"allOf": [NUMBER], "nullable": True},
        {**NUMBER, "nullable": True},
    ],
    ids=json.dumps,
)
def test_a_null_guard_works_however_a_schema_allows_null(site, amount):
    condition = "args.amount != null && args.amount * 2.0 > 100.0"
    execute = executor(site, condition, {"properties": {"amount": amount}})
    assert [execute("pay", {"amount": each}) for each in (None, 5)] == ["ran", "ran"]
    with pytest.raises(Denied, match="by the rule 'big'"):
        execute("pay", {"amount": 500})
    with pytest.raises(Denied, match="where the tool declares"):
        execute("pay", {"amount": "5"})


INLINE = {"type": "object", "properties": {"amount": {"type": "number", "default": 500}}}


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"amount": {"allOf": [NUMBER], "default": 500}}},
        {"properties": {"amount": {"allOf": [{"minimum": 0}, NUMBER, {"default": 500}]}}},
        {"properties": {"amount": {"$ref": "#/$defs/In/properties/amount"}}},
        {"$ref": "#/$defs/In"},
        {"$ref": "#/definitions/a~1b%20c", "definitions": {"a/b c": {"$ref": "#/$defs/In"}}},
        {"allOf": [{"$ref": "#/$defs/In"}, {"properties": {"amount": {"minimum": 0}}}]},
    ],
    ids=json.dumps,
)
def test_references_give_types_and_defaults_as_if_inline(site, schema):
    execute = executor(site, "args.amount * 2.0 > 100.0", {**schema, "$defs": {"In": INLINE}})
    assert execute("pay", {"amount": 5}) == "ran"
    with pytest.raises(Denied, match="by the rule 'big'"):
        execute("pay", {})


def test_middleware_reads_a_schema_as_an_executor_does(site):
    site.policy("rules: [{id: small, allow: pay, when: 'args.amount * 2.0 < 2000.0'}]")
    guard, schema = Adapter(site.gateway()), {"$ref": "#/$defs/In", "$defs": {"In": INLINE}}
    position = guard.position("r", None)
    admitted = run_sync(guard.admit(position, ToolCall("pay", {}, schema), SYNC))
    assert run_sync(admitted.run(lambda: 1, lambda ended: ended)).value == 1


def test_a_schema_that_refers_to_itself_keeps_its_other_types(site):
    loop = {"allOf": [{"$ref": "#/$defs/Loop"}] * 2}
    schema = {"properties": {"loop": loop, "next": {"$ref": "#"}, "amount": NUMBER}}
    execute = executor(site, "args.amount * 2.0 > 100.0", {**schema, "$defs": {"Loop": loop}})
    assert execute("pay", {"amount": 5}) == "ran"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((f"stop{end}", STOP.encode()) for end in (".yaml.txt", ".YML.TXT", ".yam", ".yaml ", "")),
        ("stop.yaml (1)", STOP.encode()),
        ("stop.txt", STOP.replace("\n", "\r\n").encode("utf-16")),
        ("stop.json", json.dumps({"version": 1, "rules": [{"id": "s", "deny": "pay"}]}).encode()),
    ],
)
def test_a_rule_file_that_would_be_skipped_is_an_error(tmp_path, name, content):
    (tmp_path / "all.yaml").write_text("rules: [{id: all, allow: '*'}]")
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PolicyError, match="looks like a rule file") as caught:
        load_policy(tmp_path)
    assert name in str(caught.value)


def test_backups_notes_and_a_config_maps_own_files_are_passed_over(tmp_path):
    (tmp_path / "..data").mkdir()
    aside = (".a.yaml.swp", "a.yaml~", "#a.yaml#", "a.yaml.bak", "a.yml.orig", "a.yaml.disabled")
    for name in (*aside, "README", "README.md", "guide.md", "..data/a.yaml.txt", "ALL.YAML"):
        (tmp_path / name).write_text(STOP)
    (tmp_path / "notes.txt").write_text("Ask Ann about the\nrules: she wrote them.")
    (tmp_path / "policy.schema.json").write_text(cli("policy", "schema").stdout)
    assert [source.name for source in load_policy(tmp_path).sources] == ["ALL.YAML"]


def with_args(args):
    return f"tests:\n  - name: t\n    tool: pay\n    expect: deny\n    args: {args}\n"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (with_args("{amount: 1,000}"), "comma before `000`"),
        (with_args("{amount: 12,50, to: ann}"), "comma before `50`"),
        (with_args("{order: {amounts: [1,000]}}"), "comma before `000`"),
        (with_args("{amounts: [20, 1,500]}"), "comma before `500`"),
        (with_args("{note: hello, world}"), "`world` as an argument of its own"),
        (with_args("{amount:250}"), "`amount:250` as an argument of its own"),
        (with_args("{zip: 01234}"), "lose its first zero"),
        *(
            (with_args(f"\n      amount: {number}"), "would be read as text")
            for number in ("1,000", "1.000,50", "1 000", "1_000", "1'000")
        ),
        ("rules: [{id: a, deny: pay, when: args.amount > 1,000}]", "comma before `000`"),
        ("rules: [{id: a, deny: pay, when: 'args.amount in [1,000]'}]", "makes two numbers"),
        ("limits: [{id: a, tools: pay, max: 1,000}]", "comma before `000`"),
    ],
)
def test_a_value_that_yaml_would_split_or_retype_is_an_error(text, says):
    assert says in "\n".join(map(str, problems_of(text)))


@pytest.mark.parametrize(
    ("part", "says"),
    [
        ('args: {sql: {text: ["drop\xa0table*"]}}', "NO-BREAK SPACE"),
        ("when: \"args.kind == 'wire\xa0transfer'\"", "NO-BREAK SPACE"),
        ('targets: ["cafe\u0301/*"]', "an accent"),
        ("when: \"args.city == 'Ko\u0308ln'\"", "an accent"),
    ],
)
def test_a_pasted_character_that_would_make_a_deny_miss_is_an_error(part, says):
    rule = f"rules: [{{id: a, deny: t, {part}}}]"
    assert says in str(problems_of(rule)[0])
    assert policy_of(rule.encode("ascii", "backslashreplace").decode()).contents.rules


def test_a_draft_writes_such_characters_as_escapes(site):
    gateway = site.gateway()
    with gateway.run("r", principal="cafe\u0301"):
        gateway.tool("t")(lambda kind: 1)("a\xa0b")
    site.rules.write_text(cli("policy", "suggest", "--log", site.log).stdout)
    assert "0 failed" in cli("policy", "test", site.rules).stdout


def test_what_only_looks_like_that_loads():
    args = "{a: [100,200], b: '1,000', c: , d: 0.5, e: 0, f: [1, 500]}"
    policy = policy_of(with_args(args), "rules: [{id: a, deny: x, when: 'args.a == \"1,000\"'}]")
    wanted = {"a": [100, 200], "b": "1,000", "c": None, "d": 0.5, "e": 0, "f": [1, 500]}
    assert policy.contents.entries["tests"][0]["args"] == wanted


def test_a_policy_that_was_in_force_with_such_a_value_is_still_read():
    sources = [Source("a.yaml", STOP + with_args("{amount: 1,000}"))]
    assert decide(compile_policy(sources, base_dir="/", is_recorded=True), "pay").rule == "stop"


@pytest.mark.parametrize(
    ("text", "seconds"), [("1h30m", 5400), ("1w 1D", 691_200), ("1.5h", 5400), ("2000ms", 2)]
)
def test_rule_files_conditions_and_commands_read_durations_alike(site, text, seconds):
    assert policy_of(f"tools: [{{tools: t, timeout: {text}}}]").settings("t").timeout == seconds
    assert decide(deny_when(f"duration('{text}') == duration('{seconds}s')"), "t").reason == "rule"
    cli("token", "--role", "observer", "--ttl", text, "--log", site.log)
    (issued,) = site.records("token.issued")
    assert issued["expires"] / 1e6 - issued["unix_millis"] / 1e3 == pytest.approx(seconds, abs=1.5)
    assert cli_json("log", "--since", text, "--log", site.log) == []
    assert cli_json("erase", "--older-than", text, "--log", site.log)["payloads"] == 0


@pytest.mark.parametrize("network", ["127.0.0.0/8", "127.0.0.1", "::1"])
def test_a_deny_on_loopback_catches_localhost_and_an_allow_does_not(network):
    rule = f"{{id: a, %s: t, args: {{url: {{host: ['{network}']}}}}}}"
    deny, allow = (policy_of(f"rules: [{rule % verb}]") for verb in ("deny", "allow"))
    hosts = ("localhost", "A.LOCALHOST.", "notlocalhost", "localhost.test")
    assert [decide(deny, "t", {"url": host}).rule for host in hosts] == ["a", "a", None, None]
    assert decide(allow, "t", {"url": "localhost"}).verdict == "deny"


def test_what_may_mean_months_is_refused(site):
    assert "not a duration" in str(problems_of("tools: [{tools: t, timeout: 1M}]")[0])
    site.gateway().recover()
    assert "--since takes" in cli("log", "--since", "1M", "--log", site.log, expect=2).stderr
    refused = cli("erase", "--older-than", "6m15d", "--log", site.log, expect=2)
    assert "minutes or months" in refused.stderr


@pytest.mark.parametrize(
    ("part", "says"),
    [
        (r'args: {p: {path: ["C:\temp"]}}', "in double quotes, a backslash"),
        (r'args: {p: {path: ["secrets\new"]}}', "in double quotes, a backslash"),
        (r'args: {p: {text: ["D:\backup*"]}}', "in double quotes, a backslash"),
        (r'targets: ["C:\temp"]', "in double quotes, a backslash"),
        (r'args: {p: {path: ["C:\Users\ann"]}}', "In a path, write `/`"),
        (r"args: {p: {path: ['C:\Users\ann']}}", "Write `/` between folders"),
        (r"when: args.p == 'C:\temp'", "raw string"),
        ("args: {p: {path: ['%APPDATA%/keys/**']}}", "not expanded"),
    ],
)
def test_a_windows_path_that_would_make_a_deny_miss_is_an_error(part, says):
    assert says in "\n".join(map(str, problems_of(f"rules: [{{id: a, deny: t, {part}}}]")))


def test_backslashes_that_are_meant_load():
    parts = r"""when: args.p == r'C:\temp', targets: ["C:\\temp", 'C:\new'], message: "A:\nno" """
    assert policy_of(f"rules: [{{id: a, deny: t, {parts}}}]").contents.rules


def test_a_policy_that_an_editor_saved_as_text_is_pointed_out(tmp_path):
    (tmp_path / "policy.yaml.txt").write_text(STOP)
    with pytest.raises(PolicyError, match=r"saved it as policy\.yaml\.txt"):
        load_policy(tmp_path / "policy.yaml")
