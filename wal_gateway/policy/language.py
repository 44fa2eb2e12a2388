"""Every key of a rule file. The loader and the JSON Schema for editors both come from here."""

from wal_gateway.policy import buckets, result_fields, shapes
from wal_gateway.policy.data.declarations import Declaration
from wal_gateway.policy.model import MATCHERS
from wal_gateway.policy.shapes import Data, Key, ListOf, MapOf, Schema, Shape, Struct, choice, text

VERBS = ("allow", "ask", "deny")
SECRET_SOURCES = ("env", "file", "provider", "vault")
# Signs of a list, a regular expression or pasted text. `?` stands for one in a real name.
NOT_IN_TOOL_GLOBS = r"\[\]{}(),;|^\x24+!'\x22`\\\x00-\x20\u2010-\u201f\uff01-\uff5e"

_ALLOW_ALL = 'Use `deny` or `ask`. To allow everything else, write a rule with `allow: "*"`.'
_ONE_LINE = r"^[^\x00-\x20]([^\x00-\x1f]*[^\x00-\x20])?$"
# What tells an expression from a mistyped number or name, such as `500 EUR` or `by: user`.
_READS_A_NAME = r"[A-Za-z_]\w*\s*(\.\s*[A-Za-z_]|[(\[])|\b(tool|effect)\b|[=!]=|\?.*:"
_ARGUMENT_NAME = r"[^|.,*\s]+(\.[^|.,*\s]+)*"


def _some(item: Shape) -> ListOf:
    return ListOf(item, or_one=True, may_be_empty=False)


def _globs(what: str, pattern: str) -> ListOf:
    remedy = "`*` and `?` are the only wildcards. For several names write a list: `[a, b]`."
    return _some(text(what, pattern, remedy, is_name=True))


_NAME = text(
    "a name", _ONE_LINE, "Write it on one line, with no space at either end.", is_name=True
)
_NAMES = ListOf(_NAME, or_one=True)
_PROSE = text("text", longest=100_000)
_PATTERNS = _some(text("a pattern", longest=4096, is_pattern=True))
_TOOLS = _globs("a tool name or glob", f"^[^{NOT_IN_TOOL_GLOBS}]+$")
_TOOL_NAME = text(
    "one tool's name",
    f"^[^*?{NOT_IN_TOOL_GLOBS}]+$",
    "Write the name in full, with no wildcard. For several names write a list: `[a, b]`.",
    is_name=True,
)
_PEOPLE = _globs("a name or glob", r"^(?!.*(\{.*,.*\}|\[.*\*))" + _ONE_LINE[1:])
_CEL = text("a CEL expression", longest=10_000)
_TEMPLATE = text("a template")
_FIELD = text(
    "a field of a result",
    result_fields.PATTERN,
    'Write `status`, `order.total`, `"[].email"`, `"cards.*.id"`, or `.` for the whole result.',
    is_name=True,
)
_EFFECT = choice("read", "idempotent", "write")

_ID = Key(_NAME, "A name that is unique in the policy.", required=True)
_FOR_TOOLS = Key(_TOOLS, "A tool glob, or a list of them.", required=True)
APPROVAL_KEYS = {
    "approvers": Key(_PEOPLE, "Globs for who may answer. The default is any operator."),
    "self_approval": Key(choice(True, False), "`false` wants a second person."),
    "expires": Key(
        shapes.DURATION, "The time to answer, and then to use the answer. The default is 24h."
    ),
    "approvals": Key(choice(1, 2, 3, 4, 5), "How many different people must approve."),
    "links": Key(choice(True, False), "`true` sends approvers in `people` a link that answers."),
}

_MATCHER = Struct(
    "a matcher",
    {
        **{kind: Key(_PATTERNS, description) for kind, description in MATCHERS.items()},
        "except": Key(ListOf(_PATTERNS.item, or_one=True), "Patterns that are left out."),
    },
    one_of=tuple(MATCHERS),
    synonyms={"glob": "text", "url": "host", "domain": "host", "not": "except"},
)
_ARGUMENTS = MapOf(
    "argument names with matchers, such as `path: {path: [work/**]}`",
    text(
        "an argument name",
        rf"^{_ARGUMENT_NAME}( *\| *{_ARGUMENT_NAME})*$",
        "Write `name`, `name.field` or `one|another`.",
        is_name=True,
    ),
    _MATCHER,
)
_RULE = Struct(
    "a rule",
    {
        "id": _ID,
        "allow": Key(_TOOLS, "The tools that may run."),
        "ask": Key(_TOOLS, "The tools that need approval. Wins over any allow."),
        "deny": Key(_TOOLS, "The tools that may not run. Wins over any ask or allow."),
        "principals": Key(_PEOPLE, "Globs for whom the run acts."),
        "targets": Key(_PEOPLE, "Globs for the call's target."),
        "args": Key(_ARGUMENTS, "A matcher for each argument name."),
        "when": Key(_CEL, "A CEL condition."),
        "message": Key(text("a message", longest=4096), "What the model is told."),
        **APPROVAL_KEYS,
    },
    one_of=VERBS,
    synonyms={
        **dict.fromkeys(("if", "condition", "where"), "when"),
        **dict.fromkeys(("reason", "description"), "message"),
        **dict.fromkeys(("forbid", "block"), "deny"),
        "permit": "allow",
        "name": "id",
        "arguments": "args",
        "users": "principals",
    },
)
_BY_REMEDY = "Use one of those, or an expression such as `args.order_id`."
_LIMIT = Struct(
    "a limit",
    {
        "id": _ID,
        "tools": _FOR_TOOLS,
        "max": Key(
            shapes.or_expression(shapes.AMOUNT, _CEL, _READS_A_NAME),
            "The most calls, or the largest sum: a number or a CEL expression.",
            required=True,
        ),
        "sum": Key(_CEL, "A CEL expression for what a call spends. Leave it out to count calls."),
        "per": Key(shapes.DURATION, "A sliding window. Leave it out for no expiry."),
        "by": Key(
            _some(
                shapes.or_expression(choice(*buckets.NAMES, remedy=_BY_REMEDY), _CEL, _READS_A_NAME)
            ),
            "Which calls share a total: `run`, `principal`, `target`, `all` (the default), a CEL "
            "expression such as `args.order_id`, or a list of these.",
        ),
        "then": Key(choice("deny", "ask"), "What happens past the limit. The default is deny."),
        **APPROVAL_KEYS,
    },
    synonyms={"window": "per", "limit": "max", "count": "max", "name": "id"},
)
_FACT = Struct(
    "a fact",
    {
        "lookup": Key(
            _NAME,
            "A function given to Gateway(lookups=), or a read tool behind the proxy.",
            required=True,
        ),
        "with": Key(
            shapes.ValueOrMap(MapOf("parameter names with CEL expressions", _NAME, _CEL)),
            "A CEL expression for the lookup's argument, or one for each parameter by name.",
        ),
        "timeout": Key(shapes.DURATION, "How long the lookup may take. The default is 5s."),
    },
    synonyms={"tool": "lookup", "from": "lookup", "args": "with", "key": "with", "by": "with"},
)
_FACTS = MapOf(
    "names with lookups, such as `order: {lookup: orders, with: args.order_id}`",
    text("a fact's name", r"^[A-Za-z_][A-Za-z0-9_]*$", "Use letters, digits and `_`."),
    _FACT,
)
_RECONCILE = Struct(
    "a `reconcile` entry",
    {
        "read": Key(_TOOL_NAME, "A tool that `tools:` declares a read.", required=True),
        "with": Key(
            MapOf("parameter names with CEL expressions", _NAME, _CEL),
            "A CEL expression for each of the read tool's arguments.",
        ),
        "applied": Key(
            _CEL, "A CEL condition over `result`: true if the write happened.", required=True
        ),
        "settle_after": Key(
            shapes.DURATION, "How long a request may take to land. The default is the tool's, 30s."
        ),
    },
    synonyms={
        **dict.fromkeys(("tool", "lookup"), "read"),
        **dict.fromkeys(("when", "if", "condition", "happened"), "applied"),
        "args": "with",
    },
)
_SEARCH = Struct(
    "a `search` entry",
    {
        "in": Key(_NAME, "The argument with the folder that is searched.", required=True),
        "glob": Key(_NAME, "The argument with globs for the files, as ripgrep takes them."),
        "gitignore": Key(choice(True, False), "`true` if it skips links and what Git ignores."),
    },
    synonyms={"path": "in", "folder": "in"},
)
_TOOL = Struct(
    "a `tools` entry",
    {
        "tools": _FOR_TOOLS,
        "effect": Key(_EFFECT, "What running the tool does."),
        "labels": Key(_NAMES, "Put on the run once the tool has started."),
        "timeout": Key(shapes.DURATION, "How long a call may take."),
        "key": Key(_TEMPLATE, "A business key, as a format string over the arguments."),
        "target": Key(_TEMPLATE, "What is acted on, as a format string over the arguments."),
        "secret": Key(_NAMES, "Arguments of which only a digest is kept."),
        "show": Key(_NAMES, "The only arguments whose values a notice may have."),
        "errors": Key(
            choice("failed", "unknown", "no_effect"),
            "`unknown`: any error may hide an effect. `no_effect`: an error means there was none.",
        ),
        "integers": Key(
            choice("exact"), "`exact`: its MCP server keeps every digit of a long integer."
        ),
        "compare": Key(_NAMES, "The only arguments that count when a call may be a repeat."),
        "reconcile": Key(_RECONCILE, "A read tool and a condition that tell whether it happened."),
        "shell": Key(_NAME, "The argument that is a shell line. Rules can name `NAME.paths`."),
        "search": Key(_SEARCH, "The argument with a folder whose files the tool reads."),
        "formerly": Key(_some(_TOOL_NAME), "The tool's earlier name, or a list of them."),
        "remember": Key(
            ListOf(_FIELD, or_one=True),
            "The fields of its results that `run.results` gives. `[]` gives only the arguments.",
        ),
        "trusts": Key(_some(_FIELD), "The fields of its results that `run.trusts` accepts."),
        "facts": Key(_FACTS, "What to look up for each call. Conditions read `facts.NAME`."),
    },
    synonyms={"name": "tools", **dict.fromkeys(("was", "alias", "renamed_from"), "formerly")},
)
_SECRET = Struct(
    "a secret",
    {
        "env": Key(_NAME, "An environment variable."),
        "file": Key(_NAME, "A file's path."),
        "provider": Key(_NAME, "The name of a function given to Gateway(providers=)."),
        "vault": Key(
            text("a place in Vault", "^[^/#]+/[^#]+#[^#]+$", "Write `mount/path#field`."),
            "`mount/path#field` in a key-value engine.",
        ),
    },
    one_of=SECRET_SOURCES,
)
_CREDENTIAL = Struct(
    "a credential",
    {
        "id": _ID,
        "tools": _FOR_TOOLS,
        "identity": Key(_NAME, "The account that the tool acts as.", required=True),
        "scope": Key(_NAMES, "What the credential permits."),
        "secret": Key(_SECRET, "Where the secret is found."),
    },
)
_PERSON = Struct(
    "a person",
    {
        "name": Key(
            text("one person's name", r"^(?!.*[*?])" + _ONE_LINE[1:], "Write it in full.", 256),
            "The name that `approvers` matches, and that answers are recorded under.",
            required=True,
        ),
        "address": Key(
            text(
                "one address",
                r"^[\w.+'=-]+@[\w-]+(\.[\w-]+)+$",
                "Write one mail address, bare, such as `fay@shop.test`.",
            ),
            "The mailbox that gets this person's links. Nobody else may be able to read it.",
            required=True,
        ),
    },
    synonyms={"id": "name", **dict.fromkeys(("email", "mail", "to"), "address")},
)
_CALL_KEYS = {
    "tool": Key(_NAME, "The tool that is called.", required=True),
    "args": Key(Data(), "The call's arguments."),
    "principal": Key(_NAME, "For whom the run acts."),
    "target": Key(text("a target", longest=16384), "The target that the tool itself declares."),
    "effect": Key(_EFFECT, "The effect that the tool itself declares. The default is write."),
    "facts": Key(Data(), "What the tool's lookups find, by the name of the fact."),
}
_EARLIER_CALL = Struct(
    "an earlier call",
    {
        **_CALL_KEYS,
        "result": Key(shapes.AnyData(), "What it returned."),
        "outcome": Key(
            choice("succeeded", "failed", "unknown"), "How it ended. The default is succeeded."
        ),
    },
    synonyms={"returns": "result"},
)
_TEST = Struct(
    "a test",
    {
        "name": Key(_NAME, "What the test shows.", required=True),
        **_CALL_KEYS,
        "expect": Key(choice(*VERBS), "`allow`, `ask` or `deny`.", required=True),
        "rule": Key(_NAME, "The rule or limit that must decide."),
        "labels": Key(_NAMES, "Labels that are on the run."),
        "trusted": Key(ListOf(_PROSE, or_one=True), "Context that was declared trusted."),
        "now": Key(shapes.MOMENT, "The time of the call. The default is the present."),
        "after": Key(ListOf(_EARLIER_CALL), "Calls that ran before."),
        "attributes": Key(Data(), "The run's attributes."),
        "tool_changed": Key(choice(True, False), "Its server has changed the tool's definition."),
    },
    synonyms={"id": "name", "arguments": "args", "decision": "expect"},
)

FILE = Struct(
    "a rule file",
    {
        "version": Key(choice(1), "The version of the format."),
        "default": Key(
            choice("deny", "ask", remedy=_ALLOW_ALL), "What happens when no rule matches."
        ),
        "data": Key(
            MapOf(
                "names with values, such as `payees: [a, b]` or `payees: {file: payees.json}`",
                text("a name", r"^[A-Za-z_][A-Za-z0-9_]*$", "Use letters, digits and `_`."),
                Declaration(),
            ),
            "Named values, which conditions read as `data.NAME`.",
        ),
        "rules": Key(ListOf(_RULE), "Any matching deny wins, then ask, then allow."),
        "limits": Key(ListOf(_LIMIT), "Ceilings on counts and sums."),
        "tools": Key(ListOf(_TOOL), "What the operator knows about tools."),
        "credentials": Key(ListOf(_CREDENTIAL), "What tools act as."),
        "people": Key(ListOf(_PERSON), "Approvers' addresses, for rules that have `links`."),
        "tests": Key(ListOf(_TEST), "Calls, with the decisions that they must get."),
    },
)


def json_schema() -> Schema:
    """It knows the keys and their shapes. Conditions, patterns and ids are left to the loader."""
    draft = "http://json-schema.org/draft-07/schema#"
    return {"$schema": draft, "title": "wal-gateway rule file", **FILE.schema()}
