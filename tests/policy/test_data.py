"""`data:`: its formats, its look-ups and its files."""

import json
import os

import pytest
from rule_files import decide, policy_of, problems_of

from wal_gateway import PolicyError
from wal_gateway.policy import compile_stored, load_policy, policy_text, sources
from wal_gateway.policy.data import formats
from wal_gateway.policy.diagnostics import Problems
from wal_gateway.policy_tools.check import check


def rules(data, when="args.v in data.x"):
    guard = [{"id": "all", "allow": "*"}, {"id": "guard", "deny": "t", "when": when}]
    return f"rules: {json.dumps(guard)}\ndata:\n  x: {data}\n"


def outcome(policy, value):
    decision = decide(policy, "t", {"v": value})
    return "unevaluable" if decision.errors else decision.verdict == "deny"


@pytest.fixture
def load(tmp_path):
    (tmp_path / "data").mkdir()

    def load(name, content, options="", when="args.v in data.x"):
        (tmp_path / "data" / name).write_bytes(content.encode())
        (tmp_path / "rules.yaml").write_text(rules(f"{{file: {name}, {options}}}", when))
        return load_policy(tmp_path)

    return load


@pytest.mark.parametrize("padding", ["", "b, c, d, e, f, g, h, i, j, "], ids=["small", "indexed"])
def test_membership(padding):
    policy = policy_of(rules(f"[{padding}a, 17, '18', '007', 1.10, true, caf\xe9, 0]"))
    present = ["a", 17, 17.0, "17", "17.0", 18, 7, "007", "1.10", 1.1, True, "cafe\u0301", 0]
    assert [outcome(policy, each) for each in present] == [True] * len(present)
    absent = ["A", " a", "7", "18.0", 1, False, ""]
    assert [outcome(policy, each) for each in absent] == [False] * len(absent)
    assert {outcome(policy, each) for each in (["a"], {"a": 1}, None)} == {"unevaluable"}


@pytest.mark.parametrize(
    ("when", "value", "expected"),
    [
        ("args.v > data.x.most", 101, True),
        ("args.v > data.x.most", 100, False),
        ("args.v == data.x.most", "100", "unevaluable"),
        ("data.x.rate * -2.0 == args.v && data.x.low == -3 && data.x.none == null", -0.2, True),
        ("data.x.teams[args.v].most == 5", "red", True),
        ("data.x.teams[args.v].most == '5'", "red", "unevaluable"),
        ("data.x.teams[args.v].most == 5", "blue", "unevaluable"),
        ("args.v in data.x.teams && data.x.teams[args.v].most == 5", "blue", False),
        ("'ann' in data.x.teams[args.v].members", "red", True),
        ("has(data.x.teams[args.v].lead)", "red", False),
        ("size(data.x.teams[args.v].members) == data.x.teams.size() + 1", "red", True),
        ("data.x.teams.red.members.exists(m, args.v.contains(m))", "to bob", True),
        ("data.x.teams.red.members[args.v] == 'bob'", 1, True),
        ("data.x.teams.red.members[args.v] == 'bob'", -1, "unevaluable"),
        ("args.v.all(data, data.x == 1)", [{"x": 1}], True),
    ],
)
def test_look_ups(when, value, expected):
    teams = "{red: {most: 5, members: [ann, bob]}}"
    data = f"{{most: 100, rate: 0.1, low: -3, none: null, teams: {teams}}}"
    assert outcome(policy_of(rules(data, when)), value) == expected


@pytest.mark.parametrize(
    ("data", "when", "message"),
    [
        ("[a]", "args.v in data.y", "`data` has no `y`"),
        ("{most: 1}", "args.v > data.x.mots", "Did you mean `most`"),
        ("[a]", "args.v in data[args.w]", "needs a name"),
        ("payees.csv", "args.v in data.x", "is a string, so nothing is found in it"),
        ("[{id: a}]", "args.v in data.x", "holds lists or mappings"),
        ("{fiel: payees.csv}", "args.v in data.x", "Did you mean `file`"),
        ("{file: ../secrets.json}", "args.v in data.x", "in the `data` folder"),
        ("{file: /secrets.json}", "args.v in data.x", "in the `data` folder"),
        ("{file: payees.json}", "args.v in data.x", "there is no file data/payees.json"),
        ("[007]", "args.v in data.x", "would lose its first zero"),
        ("[+4930123]", "args.v in data.x", "lose its spelling"),
        ("[1,000]", "args.v in data.x", "ends the number"),
        ("\n    - #general", "args.v in data.x", "this item is empty"),
        ("\n    - a\n      b", "args.v in data.x", "joins these lines"),
        ("[a\u200b]", "args.v in data.x", "ZERO WIDTH SPACE"),
        ("", "true", "has no value"),
    ],
)
def test_mistakes_are_found_when_the_policy_loads(data, when, message):
    [problem] = problems_of(rules(data, when))
    assert message in str(problem)


def test_a_name_is_declared_once_and_check_notes_one_that_nothing_reads():
    assert "already used" in problems_of(rules("[a]"), "data: {x: [b]}")[0].message
    [warning] = check(policy_of(rules("[a]"), "data: {y: [b]}"))
    assert warning.message == "no rule or limit reads `y`"


def test_a_fact_may_be_looked_up_with_data():
    tools = (
        "tools: [{tools: t, facts: {f: {lookup: l, with: 'data.y[args.v]'}}}]\ndata: {y: {a: b}}"
    )
    assert check(policy_of(rules("[a]", "facts.f in data.x"), tools)) == ()


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("x.json", '\ufeff["a, b", "007"]', ""),
        ("x.json", '[{"id": "a, b"}, {"id": "007", "n": 1}]', "column: id"),
        ("x.YML", "# ids\r\n- a, b\r\n- '007'\r\n", ""),
        ("x.yaml", "a, b: 1\n007: 2", ""),
        ("x.csv", 'id\n"a, b"\n007', "column: id"),
        ("x.csv", '\ufeffName, ID \r\n\r\nx, "a, b"\r\n,\r\ny,007 ,\r\nz,\r\n', "column: id"),
        ("x.csv", "sep=;\nPayees, May\n\nid;n\na, b;1,5\nid;n\n007;2\n", "key: id"),
        ("x.csv", "n\tid\n1\ta, b\n2\t007\n", "key: id, column: n"),
    ],
)
def test_files_as_people_save_them(load, name, content, options):
    policy = load(name, content, options, "args.v in data.x && size(data.x) == 2")
    assert [outcome(policy, each) for each in ("a, b", "007", "id", "")] == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("x.csv", "a\nb\n", "", "needs `column` or `key`"),
        ("x.csv", "a\nb\n", "column: id", "x.csv:1:1: error: the header has no column `id`"),
        ("x.csv", "", "column: id", "half-written"),
        ("x.csv", "id\na\nSmith, Inc\n", "column: id", "x.csv:3:1: error: this row has more"),
        ("x.csv", "n,id\n1,a\n2", "column: id", "1 of the header's 2 columns"),
        ("x.csv", 'id\n"a\nb\n', "column: id", "not valid CSV"),
        ("x.csv", "id\n4.93012E+11\n", "column: id", "what a spreadsheet made"),
        ("x.csv", "id,n\na,1\nTotal,1\n\n", "column: id", "x.csv:3:1: error: the last row looks"),
        ("x.csv", "id\n\x1b[32ma\n", "column: id", "U+001B"),
        ("x.csv", "id,ID\na,b\n", "column: id", "two columns are named"),
        ("x.csv", "id,n\na,1\na,2\n", "key: id", "two rows that differ"),
        ("x.json", '["a",\n]', "", "not valid JSON"),
        ("x.json", '{"a": 1,\n"a": 2}', "", "x.json:2:1: error: the key `a` is repeated"),
        ("x.json", "[NaN]", "", "is not a number"),
        ("x.json", '["\\u0000"]', "", "U+0000"),
        pytest.param("x.json", "[" * 5000 + "]" * 5000, "", "nested", id="deep"),
        ("x.json", '[{"di": 1}]', "column: id", "item 1 has no field `id`"),
        ("x.yaml", "a\nb\n", "", "joins these lines"),
        ("x.yaml", "# none\n", "", "half-written"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(load, name, content, options, message):
    with pytest.raises(PolicyError) as refused:
        load(name, content, options)
    assert message in str(refused.value) and "has 1 error" in str(refused.value)


def test_a_row_is_read_whatever_the_case_of_its_header_and_the_form_of_its_accents(load):
    when = "has(data.x[args.v].city) && data.x[args.v].city == 'Li\xe8ge'"
    policy = load("x.csv", "ID,CITY\na,Lie\u0300ge\nb,Oslo\n", "key: id", when)
    assert (outcome(policy, "a"), outcome(policy, "b")) == (True, False)


def test_a_simple_yaml_list_reads_as_the_parser_reads_it():
    items = ["a", "a@x.test", "1a@x.test", "17", "0", "007", "1e5", "1.5", "'007'", '"a b"', "''"]
    items += [
        "true",
        "Null",
        "no",
        "nullable",
        "a #b",
        "a: b",
        "'a''b'",
        '"a\\tb"',
        "-a",
        "a ",
        "e5",
    ]
    for item in items:
        quick, full = Problems(), Problems()
        value = formats.read("x.yaml", f"---\n- {item}\n- z", None, None, quick)
        assert value == formats.read("x.yaml", f"---\n- {item}\n- z #", None, None, full), item
        assert quick == full


def test_a_long_list_is_searched_but_never_copied(load):
    content = json.dumps([f"u{n}" for n in range(10_000)])
    policy = load("x.json", content)
    assert (outcome(policy, "u9999"), outcome(policy, "u10000")) == (True, False)
    with pytest.raises(PolicyError, match="too many to use whole"):
        load("x.json", content, when="data.x.exists(u, u == args.v)")


def test_a_file_counts_in_the_digest_and_is_stored(load, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_SETTLED_SECONDS", -1)
    first = load("x.json", '["a"]')
    assert load("x.json", '\ufeff["a"]').digest == first.digest
    second = load("x.json", '["b"]')
    stored = compile_stored(policy_text(first))
    assert stored.digest == first.digest != second.digest
    assert (outcome(stored, "a"), outcome(second, "a")) == (True, False)
    assert list(stored.rule_texts) == ["rules.yaml"]
    assert load_policy(tmp_path / "rules.yaml").digest == second.digest


def test_only_named_files_are_data_and_rules_in_the_folder_still_load(load, tmp_path):
    (tmp_path / "data/customers.json").write_text('{"tools": ["hammer"]}')
    (tmp_path / "data/later.yaml").write_text("- a\n")
    (tmp_path / "data/team.yaml").write_text("rules: [{id: stop, deny: drop}]")
    policy = load("x.yaml", "limits: 5\n")
    assert [each.name for each in policy.sources] == ["data/team.yaml", "data/x.yaml", "rules.yaml"]
    assert decide(policy, "drop").rule == "stop"


def test_data_has_a_size_limit_of_its_own(load, tmp_path):
    assert load("x.json", "[1]".ljust(sources.MAX_BYTES + 1))
    os.truncate(tmp_path / "data/x.json", sources.MAX_DATA_BYTES + 1)
    with pytest.raises(PolicyError, match="larger than 16 MiB"):
        load_policy(tmp_path)
