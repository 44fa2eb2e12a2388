import pytest
from rule_files import policy_of

from wal_gateway.policy_tools.check import check

LABELLED = "tools: [{tools: verify, labels: [verified], remember: [ok, owner.id]}]"
TEXT = {"type": "string"}


def messages(*rules, more=LABELLED, tools=None):
    lines = [f"- {{id: r{n}, {rule}}}" for n, rule in enumerate(rules)]
    found = check(policy_of("\n".join(["rules:", *lines, more])), tools)
    return [each.message for each in found if not each.message.startswith("no tool matches")]


@pytest.mark.parametrize(
    ("verb", "condition", "warns"),
    [
        ("allow", "run.calls('verify') > 0", True),
        ("allow", "args.x && 1 <= run.calls('verify')", True),
        ("allow", "'verified' in run.labels", True),
        ("deny", "run.calls('verify') == 0", True),
        ("ask", "!('verified' in run.labels)", True),
        ("allow", "run.calls('verify') < 3", False),
        ("allow", "!('verified' in run.labels)", False),
        ("deny", "run.calls('verify') != 0", False),
        ("ask", "'untrusted' in run.labels", False),
        ("allow", "run.succeeded('verify') > 0", False),
    ],
)
def test_letting_a_call_through_on_a_mere_start(verb, condition, warns):
    found = messages(f'{verb}: refund, when: "{condition}"')
    assert ["a call that fails lets this one through" in each for each in found] == [True] * warns


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("run.results('ver*').exists(r, r.result.ok && r.result.owner.id == r.args.who)", []),
        ("run.results('verify').exists(r, r.result.okay)", ["the field `okay` is not remembered"]),
        ("run.results('verify').exists(r, r.ok)", ["an item of `run.results` has no `ok`"]),
        (
            "size(run.results('look')) > 0",
            ["no tool that matches `look` has `remember`, so this is always empty"],
        ),
    ],
)
def test_reading_what_is_not_remembered(condition, expected):
    assert messages(f'allow: refund, when: "{condition}"') == expected


@pytest.mark.parametrize(
    ("rules", "tools", "named"),
    [
        (["allow: contacts.add"], None, "contacts.add"),
        (["allow: crm.updateContact"], None, "crm.updateContact"),
        (["allow: '*'"], None, "*"),
        (["allow: '*'"], {"invite": {"new_email": TEXT}, "pay": {"iban": TEXT}}, "invite"),
        (["allow: [contacts.list, contacts.search, pay]"], None, None),
        (["ask: contacts.add"], None, None),
        (["allow: contacts.add, when: run.trusts(args.email)"], None, None),
        (["allow: contacts.add, args: {email: {email: '*@shop.test'}}"], None, None),
        (["allow: contacts.add", "ask: contacts.*, when: '!run.trusts(args.email)'"], None, None),
    ],
)
def test_an_allowed_write_that_could_fill_a_trusted_field(rules, tools, named):
    more = 'tools: [{tools: contacts.list, effect: read, trusts: ["[].email"]}]'
    found = messages(*rules, more=more, tools=tools)
    assert [each.partition(" may write unasked")[0] for each in found] == (
        [f"`{named}`"] if named else []
    )
