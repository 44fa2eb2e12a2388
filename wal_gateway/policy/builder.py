"""From the entries of the files to rules, limits and settings, with what is wrong between them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from wal_gateway.policy import fact_builder, language, reconcile_builder, templates
from wal_gateway.policy.buckets import Grouping
from wal_gateway.policy.diagnostics import Problems
from wal_gateway.policy.document import Scalar
from wal_gateway.policy.engine import Contents
from wal_gateway.policy.globs import GlobIndex, Globs, is_literal
from wal_gateway.policy.limits import Limit
from wal_gateway.policy.model import (
    MATCHERS,
    ApprovalTerms,
    Contains,
    CredentialSpec,
    ToolSettings,
    Verdict,
)
from wal_gateway.policy.people import check_people
from wal_gateway.policy.result_fields import Fields, ResultFields, path_of
from wal_gateway.policy.rules import ArgumentTest, Rule
from wal_gateway.policy.shapes import Entry
from wal_gateway.policy.tools import Claim, Claims, Tools
from wal_gateway.text import did_you_mean

if TYPE_CHECKING:
    from wal_gateway.policy.conditions.compiler import Gives
    from wal_gateway.policy.data.values import DataValue

T = TypeVar("T")

_LISTS = ("rules", "limits", "tools", "credentials", "people", "tests")


class Builder:
    """Goes on past every problem, so what it builds is of use only if there was none."""

    def __init__(
        self, base_dir: str, data: Mapping[str, "DataValue | None"], problems: Problems
    ) -> None:
        self._base_dir, self._data, self._problems = base_dir, data, problems

    def build(self, files: Sequence[Entry]) -> Contents:
        entries = {key: tuple(e for file in files for e in file.get(key, ())) for key in _LISTS}
        self._check_unique(entries["rules"] + entries["limits"])
        self._check_unique(entries["credentials"])
        check_people(entries["people"], self._problems)
        rules = filter(None, map(self._rule, entries["rules"]))
        limits = filter(None, map(self._limit, entries["limits"]))
        credentials = (
            (entry, _credential(entry)) for entry in entries["credentials"] if entry.sound
        )
        contents = Contents(
            self._default(files),
            tuple(sorted(rules, key=lambda rule: rule.id)),
            tuple(sorted(limits, key=lambda limit: limit.id)),
            self._tools(entries["tools"]),
            self._claims("credential", credentials),
            entries,
            tuple(name for file in files for name, _ in file.get("data", ())),
        )
        if not self._problems:  # else the rule may be in a part that could not be read
            self._check_tested_rules(contents)
            reconcile_builder.check_reads(contents, self._problems)
            fact_builder.check_names(contents, self._problems)
        return contents

    def _default(self, files: Sequence[Entry]) -> Verdict:
        stating = [file for file in files if "default" in file]
        for file in stating[1:]:
            if file["default"] != stating[0]["default"]:
                self._problems.add(
                    file.keys_at["default"],
                    f"`default` is `{stating[0]['default']}` at {stating[0].keys_at['default']}",
                    "A policy has one default. Keep it in one file.",
                )
        return "ask" if stating and stating[0]["default"] == "ask" else "deny"

    def _check_unique(self, entries: Iterable[Entry]) -> None:
        seen: dict[str, Scalar] = {}
        for name in (entry["id"] for entry in entries if "id" in entry):
            if (first := seen.setdefault(name.text, name)) is not name:
                message = f"the id `{name.text}` is already used at {first.position}"
                self._problems.add(name.position, message, "Rename one of them.")

    def _check_tested_rules(self, contents: Contents) -> None:
        ids = {rule.id for rule in contents.rules} | {limit.id for limit in contents.limits}
        for name in (test["rule"] for test in contents.entries["tests"] if "rule" in test):
            if name.text not in ids:
                suggestion = did_you_mean(name.text, ids, "Correct it, or remove `rule`.")
                message = f"no rule or limit has the id `{name.text}`"
                self._problems.add(name.position, message, suggestion)

    def _rule(self, entry: Entry) -> Rule | None:
        verb: Any = next((verb for verb in language.VERBS if verb in entry), None)
        broad = verb != "allow"
        arguments = [self._argument_test(*pair, broad=broad) for pair in entry.get("args", ())]
        when = self._compiled(entry.get("when"), "boolean", broad=broad)
        if verb is None:
            return None
        message = " ".join((entry.text("message") or "").split())
        return Rule(
            entry.text("id") or "",
            verb,
            Globs(entry.texts(verb), broad=broad),
            Globs(entry.texts("principals"), broad=broad) if "principals" in entry else None,
            Globs(entry.texts("targets"), broad=broad) if "targets" in entry else None,
            tuple(sorted(filter(None, arguments), key=lambda test: test.name)),
            when,
            f"{message}." if message[-1:].isalnum() else message or None,
            self._terms(entry, verb, "Remove it, or make this an `ask`."),
            entry,
        )

    def _limit(self, entry: Entry) -> Limit | None:
        verb, amount = entry.get("then", "deny"), self._compiled(entry.get("sum"), "number")
        most = self._compiled(entry.get("max"), "number")
        parts = tuple(self._compiled(part, "bucket") for part in entry.get("by", ("all",)))
        if not entry.sound:
            return None
        return Limit(
            entry["id"].text,
            verb,
            Globs(entry.texts("tools"), broad=True),
            amount,
            most,
            entry.get("per"),
            Grouping(parts),
            self._terms(entry, verb, "Remove it, or add `then: ask`."),
            entry,
        )

    def _terms(self, entry: Entry, verb: str, remedy: str) -> ApprovalTerms:
        for key in language.APPROVAL_KEYS:
            if verb != "ask" and key in entry:
                message = f"`{key}` means nothing here, as nobody is asked"
                self._problems.add(entry.keys_at[key], message, remedy)
        if verb == "ask" and entry.get("links") and "approvers" not in entry.keys_at:
            remedy = "Add `approvers`, to say who is sent one."
            self._problems.add(entry.keys_at["links"], "`links` needs `approvers`", remedy)
        fields = {key: key for key in ("self_approval", "approvals", "links")}
        fields["expires"] = "expires_seconds"
        given = {field: entry[key] for key, field in fields.items() if key in entry}
        return ApprovalTerms(entry.text("id"), entry.texts("approvers"), **given)

    def _argument_test(self, names: Scalar, entry: Entry, *, broad: bool) -> ArgumentTest | None:
        from wal_gateway.policy import matchers

        kind = next((kind for kind in MATCHERS if kind in entry), None)
        if kind is None:
            return None
        known = len(self._problems)
        for key, is_broad in ((kind, broad), ("except", not broad)):
            for pattern in entry.get(key, ()):
                if why := matchers.check_pattern(kind, pattern.text, broad=is_broad):
                    self._problems.add(pattern.position, *matchers.explained(kind, why))
        if len(self._problems) > known or not entry.sound:
            return None
        matcher = matchers.compile_matcher(
            kind, entry.texts(kind), entry.texts("except"), base_dir=self._base_dir
        )
        paths = tuple(tuple(name.strip().split(".")) for name in names.text.split("|"))
        return ArgumentTest(paths, kind, matcher, names.position, broad)

    def _compiled(self, source: Any, gives: "Gives", *, broad: bool | None = None) -> Any:
        """An expression for what was read as text. Any other value stays as it is."""
        if not isinstance(source, Scalar):
            return source
        from wal_gateway.policy.conditions.callbacks import Scope
        from wal_gateway.policy.conditions.compiler import AlreadyReported, BadExpression
        from wal_gateway.policy.conditions.expression import compiled

        try:
            return compiled(source.text, gives, Scope(self._data, self._base_dir, broad))
        except AlreadyReported:
            return None
        except BadExpression as bad:
            self._problems.add(source.position_of(bad.offset), bad.message, bad.suggestion)
            return None

    def _tools(self, entries: Sequence[Entry]) -> Tools:
        compared = (
            (entry, tuple(sorted(set(entry.texts("compare")))))
            for entry in entries
            if "compare" in entry
        )
        return Tools(
            GlobIndex((Globs(entry.texts("tools")), _settings(entry)) for entry in entries),
            keys=self._templates(entries, "key"),
            targets=self._templates(entries, "target"),
            compared=self._claims("`compare` list", compared),
            errors=_claimed((entry, entry["errors"]) for entry in entries if "errors" in entry),
            reconciled=self._claims(
                "`reconcile`", reconcile_builder.settings_in(entries, self._problems)
            ),
            contains=self._claims(
                "`shell` or `search`",
                ((e, _contains(e)) for e in entries if e.sound and ("shell" in e or "search" in e)),
            ),
            renamed=self._renamed([e for e in entries if "formerly" in e and e.get("tools")]),
            result_fields=ResultFields((e.texts("tools"), _result_fields(e)) for e in entries),
            facts={
                name: self._claims(f"fact `{name}`", specs)
                for name, specs in fact_builder.specs_in(entries, self._compiled).items()
            },
        )

    def _renamed(self, entries: Sequence[Entry]) -> dict[str, str]:
        claimed: dict[str, tuple[Scalar, str]] = {}
        for entry in entries:
            name, *others = entry.texts("tools")
            if others or not is_literal(name):
                self._problems.add(
                    entry.keys_at["formerly"],
                    "`formerly` needs an entry for one tool, named in full",
                    "Move it to an entry of its own, such as `{tools: new, formerly: old}`.",
                )
                continue
            for former in entry["formerly"]:
                if former.text == name:
                    message = f"`{name}` is the tool's own name"
                    self._problems.add(former.position, message, "Give the name that it had.")
                    continue
                first, owner = claimed.setdefault(former.text, (former, name))
                if owner != name:
                    self._problems.add(
                        former.position,
                        f"`{former.text}` is a former name of `{owner}` at {first.position}",
                        "Keep it on the one tool that takes over its keys and open actions.",
                    )
        for former, name in claimed.values():
            if name in claimed:
                self._problems.add(
                    former.position,
                    f"`{name}` is itself a former name, at {claimed[name][0].position}",
                    "List all the former names on the tool's present name.",
                )
        return {former: name for former, (_, name) in claimed.items()}

    def _templates(self, entries: Iterable[Entry], key: str) -> Claims[str]:
        stating = [entry for entry in entries if key in entry]
        for entry in stating:
            try:
                templates.fields_of(entry[key].text)
            except ValueError as error:
                self._problems.add(
                    entry[key].position,
                    f"`{key}` is not a valid template: {error}",
                    'Name arguments in braces, such as "order/{order_id}".',
                )
        return self._claims(key, ((entry, entry[key].text) for entry in stating))

    def _claims(self, what: str, values: Iterable[tuple[Entry, T]]) -> Claims[T]:
        claims = _claimed(values)
        for first, second in claims.conflicts():
            self._problems.add(
                second.position,
                f"a tool would get one {what} from `{second.pattern}` here, and another from "
                f"`{first.pattern}` at {first.position}",
                "Change the globs so that they do not overlap, or so that one is the narrower.",
            )
        return claims


def _claimed(values: Iterable[tuple[Entry, T]]) -> Claims[T]:
    return Claims(
        Claim(glob.text, value, glob.position)
        for entry, value in values
        for glob in entry.get("tools", ())
    )


def _settings(entry: Entry) -> ToolSettings:
    return ToolSettings(
        entry.get("effect"),
        entry.texts("labels"),
        entry.get("timeout"),
        secret=entry.texts("secret"),
        show=entry.texts("show"),
        errors=entry.get("errors", "failed"),
        exact_integers="integers" in entry,
    )


def _contains(entry: Entry) -> Contains:
    if "shell" in entry:
        return Contains(entry["shell"].text, is_line=True)
    search = entry["search"]
    return Contains(search["in"].text, False, search.text("glob"), search.get("gitignore", False))


def _result_fields(entry: Entry) -> Fields:
    remember, trusts = (tuple(map(path_of, entry.texts(key))) for key in ("remember", "trusts"))
    return Fields(remember if "remember" in entry else None, trusts)


def _credential(entry: Entry) -> CredentialSpec:
    spec = (entry["id"].text, entry["identity"].text, entry.texts("scope"))
    for source, location in entry.get("secret", {}).items():
        return CredentialSpec(*spec, source, location.text)
    return CredentialSpec(*spec)
