import pytest
from rule_files import policy_of

from wal_gateway.policy_tools.check import check

TEXT = {"type": "string"}
TOOLS = {
    "pay.refund": {"amount": {"type": "number"}, "count": {"type": "integer"}, "order": TEXT},
    "files.read": {"path": TEXT},
    "files.move": {"source": TEXT, "destination": TEXT},
    "mail.send": {"message": {"type": "object", "properties": {"to": TEXT}}, "extra": {}},
    "opaque": None,
}


def warnings_of(*rules, more="", tools=None):
    lines = [f"- {{id: r{n}, {rule}}}" for n, rule in enumerate(rules)]
    return check(policy_of("\n".join(["rules:", *lines, more])), tools)


def test_a_warning_reads_like_a_compilers():
    [warning] = warnings_of("deny: pay.refund, when: 1 < args.amont", tools=TOOLS)
    assert str(warning) == (
        "a.yaml:2:40: warning: `pay.refund` has no argument `amont`\n"
        " 2 | - {id: r0, deny: pay.refund, when: 1 < args.amont}\n"
        "   |                                        ^\n"
        "   = Did you mean `amount`?"
    )


@pytest.mark.parametrize(
    "rules",
    [
        ["allow: a.b, when: args.x", "deny: A.*"],
        ["allow: [a, b]", "deny: a", "ask: b, when: true"],
        ["ask: a.*, principals: 'u:x'", "deny: '*', principals: 'u:*'"],
        ["allow: a, when: args.x > 1", "ask: a, when: args.x  >  1"],
        ["allow: a, args: {p: {text: x}, q: {text: y}}", "deny: a, args: {p: {text: x}}"],
        ["deny: a, when: false"],
        ["deny: a, when: args.x && 1 > 2"],
    ],
)
def test_a_rule_that_can_never_decide(rules):
    [warning] = warnings_of(*rules)
    assert "the rule `r0` can never decide" in warning.message
    assert warning.position.line == 2


@pytest.mark.parametrize(
    "rules",
    [
        ["allow: a.*", "deny: a.b"],
        ["allow: 'a*'", "deny: 'a?'"],
        ["allow: [a, b]", "deny: a"],
        ["allow: a", "deny: a, principals: u"],
        ["allow: a", "ask: a, when: run.calls('a') > 1"],
        ["allow: a, args: {p: {text: x}}", "deny: a, args: {p: {text: y}}"],
        ["deny: a", "deny: a, when: \"'untrusted' in run.labels\""],
    ],
)
def test_a_rule_that_can_decide_draws_no_warning(rules):
    assert warnings_of(*rules) == ()


@pytest.mark.parametrize(
    ("rule", "more", "message", "suggestion"),
    [
        ("allow: pay", "limits: [{id: l, tools: pya, max: 1}]", "no rule allows `pya`", "`pay`"),
        (
            "deny: a, when: \"'wbe' in run.labels\"",
            "tools: [{tools: a, labels: web}]",
            "`wbe`",
            "`web`",
        ),
        (
            "deny: a, when: args.pin > 1",
            "tools: [{tools: '*', secret: pin}]",
            "is secret",
            "`secret:`",
        ),
    ],
)
def test_what_can_be_seen_without_the_tools(rule, more, message, suggestion):
    [warning] = warnings_of(rule, more=more)
    assert message in warning.message
    assert suggestion in warning.suggestion


@pytest.mark.parametrize(
    ("rule", "more", "message", "suggestion"),
    [
        ("deny: pay.refnud", "", "no tool matches `pay.refnud`", "`pay.refund`"),
        ("allow: file.*", "", "no tool matches", "`files.*`"),
        ("deny: opaque, when: run.calls('mail.sned') > 1", "", "no tool matches", "`mail.send`"),
        (
            "deny: files.*, args: {path|source|destnation: {path: ./x}}",
            "",
            "`destnation`",
            "`destination`",
        ),
        ("deny: files.*, args: {path: {path: ./x}}", "", "evaluated for `files.move`", "List only"),
        ("deny: mail.send, args: {message.too: {text: x}}", "", "`message.too`", "`to`"),
        ("deny: pay.*, when: args.amount * 2 > 9", "", "int beside a double", "`2.0`"),
        (
            "deny: pay.*, when: args.amount * args.count > 9",
            "",
            "int beside a double",
            "`double()`",
        ),
        ("deny: pay.*, when: args.order == 17", "", "declared `string`", "quotes"),
        (
            "allow: pay.*",
            "limits: [{id: l, tools: pay.*, max: 1, sum: args.amout}]",
            "`amout`",
            "`amount`",
        ),
        ("allow: pay.*", "tools: [{tools: pay.*, key: '{ordre}'}]", "`ordre`", "`order`"),
        ("allow: pay.*", "tools: [{tools: pay.*, secret: ordr}]", "`ordr`", "`order`"),
        ("allow: pay.*", "credentials: [{id: c, tools: pya.*, identity: i}]", "no tool", "`pay.*`"),
    ],
)
def test_what_the_real_tools_show(rule, more, message, suggestion):
    [warning] = warnings_of(rule, more=more, tools=TOOLS)
    assert message in warning.message
    assert suggestion in warning.suggestion


@pytest.mark.parametrize(
    "rule",
    [
        "deny: opaque, when: args.anything > 1",
        "deny: mail.send, when: args.extra.anything > 1",
        "deny: files.*, args: {path|source: {path: ./x}}",
        "deny: files.*, when: has(args.path) && args.path == 'x'",
        "allow: files.*, when: args.path == 'x'",
        "deny: PAY.*, when: args.amount * double(args.count) > 9.0 && args.count * 2 > 1",
    ],
)
def test_rules_that_fit_the_real_tools_draw_no_warning(rule):
    assert warnings_of(rule, tools=TOOLS) == ()


@pytest.mark.parametrize(
    ("part", "suggestion"),
    [
        ("principals: 'a:*, b:*'", "Write a list"),
        ("principals: 'a:*|b:*'", "Write a list"),
        ("principals: '!admin'", "principal !="),
        ("targets: 'order:.*'", "Write `*`"),
        ("args: {p: {path: '*.env'}}", "`**/*.env`"),
        ("args: {p: {path: /etc}}", "`/etc/**`"),
        ("when: principal == 'a:*'", "principal.startsWith"),
        ("""when: "tool in ['a', 'b*']" """, "tool.startsWith"),
    ],
)
def test_a_pattern_that_seldom_means_what_it_seems_to(part, suggestion):
    [warning] = warnings_of(f"deny: t, {part}")
    assert suggestion in warning.suggestion


@pytest.mark.parametrize(
    "rule",
    [
        "deny: t, principals: ['auth0|*', 'cn=*,ou=sales', '*@shop.test']",
        "deny: t, args: {p: {path: [./.env, '**/*.pem', /etc, /etc/**, /, '~', /no/such/file]}}",
        "allow: t, args: {p: {path: ['*.md', /etc]}}",
        "deny: t, when: args.glob == '*'",
    ],
)
def test_a_pattern_that_is_plainly_meant_draws_no_warning(rule):
    assert warnings_of(rule) == ()
