"""`wal-gateway policy ...`: the tools for writing rule files."""

import json
import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wal_gateway.cli import deploy_check, output
from wal_gateway.cli import options as o
from wal_gateway.cli.output import count, say, say_lines
from wal_gateway.errors import GatewayError
from wal_gateway.text import did_you_mean

if TYPE_CHECKING:
    from wal_gateway.policy import Policy
    from wal_gateway.policy.engine import Finding
    from wal_gateway.policy_tools.diff import PolicyDiff, Verdict
    from wal_gateway.policy_tools.known_tools import KnownTools
    from wal_gateway.policy_tools.simulate import MemoryHistory
    from wal_gateway.queries.decision_detail import DecisionDetail


RuleFiles = Annotated[str | None, o.argument("PATH", "The same as --policies.")]


_MAX_LISTED_IDS = 20
_MAX_FACT_CHARACTERS = 2000


def check(
    path: RuleFiles = None,
    app: o.App = None,
    *,
    common: o.Common,
    strict: Annotated[bool, o.flag("--strict", "Exit with 1 on a warning too.")] = False,
    other_tool: Annotated[
        list[str] | None,
        o.option("GLOB", "Tools in the log that --app is not meant to have. Repeatable."),
    ] = None,
) -> None:
    """Show every error and warning. With --app or --log, check names against the real tools.

    With --app, also name the open actions and keys in its log whose tool it no longer has.
    """
    from wal_gateway.policy import InvalidPolicy
    from wal_gateway.policy_tools.check import check as warnings_for

    tools = _known_tools(app, common)
    in_log = None
    try:
        policy = _load(path or common.policies, app)
    except InvalidPolicy as invalid:
        problems = invalid.problems
    else:
        problems = warnings_for(policy, tools, _lookups(app))
        if app is not None:
            in_log = deploy_check.check_log(app, policy, common, other_tool or ())
    errors = sum(problem.severity == "error" for problem in problems)
    warnings = len(problems) - errors + (len(in_log["missing_tools"]) if in_log else 0)
    if common.json:
        listed = [
            {
                **{name: getattr(problem.position, name) for name in ("file", "line", "column")},
                **{name: getattr(problem, name) for name in ("severity", "message", "suggestion")},
            }
            for problem in problems
        ]
        output.print_json(
            {"ok": not errors, "problems": listed} | ({"log": in_log} if in_log else {})
        )
    else:
        for problem in problems:
            say_lines(f"{problem}\n")
        if in_log:
            deploy_check.tell(in_log)
        totals = f"{count(errors, 'error')}, {count(warnings, 'warning')}."
        say(totals if errors or warnings else "OK: no errors and no warnings.")
    raise typer.Exit(output.FINDING if errors or (strict and warnings) else 0)


def test(path: RuleFiles = None, app: o.App = None, *, common: o.Common) -> None:
    """Run the files' tests, and list the rules that no test reaches."""
    from wal_gateway.policy_tools.test_runner import run_tests

    report = run_tests(_load(path or common.policies, app), _known_tools(app, common))
    passed = len(report.results) - len(report.failures)
    if common.json:
        failures = [
            {"name": each.name, "position": str(each.position), "failure": each.failure}
            for each in report.failures
        ]
        unreached = [each.id for each in report.unreached]
        output.print_json({"passed": passed, "failures": failures, "unreached": unreached})
    else:
        for failed in report.failures:
            say(f"{failed.position}: FAILED {failed.name}", colour="red")
            say(f"  {failed.failure}")
        for each in report.unreached:
            say(f"{each.position}: no test reaches the {each.kind} {each.id}")
        say(f"{count(passed, 'test')} passed, {len(report.failures)} failed.")
    raise typer.Exit(output.FINDING if report.failures else 0)


def explain(
    action_id: Annotated[int | None, o.argument("ACTION_ID", "A recorded action.")] = None,
    tool: Annotated[str | None, o.option("NAME", "Or a call to try.")] = None,
    args: Annotated[str, o.option("JSON", "Its arguments.")] = "{}",
    facts: Annotated[str, o.option("JSON", "What its lookups find, by the fact's name.")] = "{}",
    principal: Annotated[
        str | None, o.option("NAME", "Its principal. [default: the OS user]")
    ] = None,
    target: Annotated[str | None, o.option("TEXT", "Its target.")] = None,
    label: Annotated[list[str] | None, o.option("NAME", "A label on its run. Repeatable.")] = None,
    trusted: Annotated[list[str] | None, o.option("TEXT", "Trusted context. Repeatable.")] = None,
    attributes: o.Attributes = None,
    after: Annotated[
        list[str] | None, o.option("JSON", "An earlier call, as in a test's `after`. Repeatable.")
    ] = None,
    app: o.App = None,
    *,
    common: o.Common,
) -> None:
    """Show a decision, its rule, and which part of each other rule failed."""
    from wal_gateway.authority.credentials import os_user
    from wal_gateway.policy_tools.simulate import MemoryHistory, make_call
    from wal_gateway.queries.decision_detail import DecisionDetail, policy_explain

    if (action_id is None) == (tool is None):
        raise GatewayError("Give either an action's id, or --tool NAME with --args JSON.")
    if action_id is not None:
        if {args, facts} != {"{}"} or any((principal, target, label, trusted, attributes, after)):
            raise GatewayError(
                "A recorded action is explained as it was made. To try other arguments, "
                "another principal or other facts, give --tool NAME in place of the id."
            )
        found = common.ask(policy_explain, action_id=action_id)
        hint = "This is the policy of its day; `wal-gateway policy diff` tries today's."
    else:
        assert tool is not None
        given, policy = o.parse_json(args, "--args"), _load(common.policies, app)
        if not isinstance(given, dict):
            raise GatewayError("--args is a JSON object of names and values.")
        known, declared = o.parse_json(facts, "--facts"), [s.name for s in policy.facts(tool)]
        if not isinstance(known, dict):
            raise GatewayError("--facts is a JSON object of names and values.")
        for name in known.keys() - declared:
            remedy = did_you_mean(name, declared, "Give the tool `facts:` under `tools:`.")
            raise GatewayError(f"{tool} has no fact {name!r}. {remedy}")
        schemas = (_known_tools(app, common) or {}).get(tool)
        call = make_call(
            policy,
            tool,
            given,
            principal=principal or os_user(),
            target=target,
            schemas=schemas,
            facts=known,
        )
        history = MemoryHistory(run_labels=set(label or ()), trusted=tuple(trusted or ()))
        history.run_attributes = o.parse_attributes(attributes) or {}
        for earlier in after or ():
            _rehearse(policy, history, o.parse_json(earlier, "--after"), call.principal)
        found = DecisionDetail.of(call, policy.explain(call, history))
        named = {glob for rule in policy.contents.rules for glob in rule.tools.patterns}
        hint = did_you_mean(tool, named, "Add one to allow it.")
    common.print(found, lambda _: _print_explanation(found, hint))


def _rehearse(policy: "Policy", history: "MemoryHistory", given: Any, principal: str) -> None:
    from wal_gateway.policy_tools.simulate import make_call

    types = {"tool": str, "args": dict, "facts": dict, "outcome": str, "result": object}
    if not (
        isinstance(given, dict)
        and "tool" in given
        and all(name in types and isinstance(value, types[name]) for name, value in given.items())
        and given.setdefault("outcome", "succeeded") in ("succeeded", "failed", "unknown")
    ):
        raise GatewayError(
            "--after is a JSON object with a `tool`, and any of `args`, `facts`, `result` and "
            "`outcome`, which is succeeded, failed or unknown."
        )
    tool, args = given["tool"], given.get("args", {})
    call = make_call(policy, tool, args, principal=principal, facts=given.get("facts"))
    result = [given["result"]] if "result" in given else []
    if (decision := history.rehearse(policy, call, given["outcome"], *result)).verdict == "deny":
        raise GatewayError(f"A call in --after could not have run. {decision.message}")


def _print_explanation(found: "DecisionDetail", if_unnamed: str) -> None:
    source = f"by {found.rule}" if found.rule else "as no rule decides"
    say(f"{found.decision}, {source}: {found.tool} for {found.principal}", bold=True)
    if found.message:
        say(f"The model is told: {found.message}")
    for fact in found.looked_up:
        told = fact.failure or f"is {json.dumps(fact.value, ensure_ascii=False)}"
        say(f"facts.{fact.name} {told}"[:_MAX_FACT_CHARACTERS])
    for note in found.history or ():
        say(note)
    for name, sought in found.facts.get("data", {}).items():
        for value, is_there in sought.items():
            say(f"{name} {'has' if is_there else 'does not have'} {value}")
    for limit, buckets in found.facts.get("buckets", {}).items():
        most = found.facts.get("max", {}).get(limit)
        for value, bucket in buckets.items():
            used = found.facts["used"][limit][bucket]
            say(f"{limit} had counted {used}{f' of {most}' if most else ''} for {value}")
    if not found.findings:
        say(f"No rule or limit names this tool. {if_unnamed}")
        return
    say()
    output.table(
        ("RULE", "VERB", "WHERE", "RESULT"),
        ((f.id, f.verb, f.position, _result(f, found)) for f in found.findings),
    )


def _result(finding: "Finding", found: "DecisionDetail") -> str:
    if finding.cause:
        words = f"`{finding.part}` cannot be evaluated: {finding.cause}"
    elif finding.kind == "limit":
        words = "would be passed" if finding.status == "matched" else "has room"
    else:
        words = "matches" if finding.status == "matched" else f"`{finding.part}` fails"
    is_outer = finding.principal != found.principal
    return f"{words}, for {finding.principal}" if is_outer else words


def diff(
    path: RuleFiles = None,
    recorded: Annotated[
        bool, o.flag("--recorded", "Use each decision's own policy, as a check.")
    ] = False,
    *,
    common: o.Common,
) -> None:
    """Decide the log's history again under these rule files, and list what would change."""
    from wal_gateway.queries.policy_history import policy_diff

    if recorded and path:
        raise GatewayError("Give either rule files or --recorded, which uses those in the log.")
    sources = None
    if not recorded:
        sources = {each.name: each.text for each in _load(path or common.policies, None).sources}
    with output.progress("Deciding again") as report:
        found = common.ask(policy_diff, sources=sources, base_dir=os.getcwd(), progress=report)
    common.print(found, _print_diff)
    raise typer.Exit(output.FINDING if found.changes else 0)


def _print_diff(found: "PolicyDiff") -> None:
    def verdict(decided: "Verdict") -> str:
        return f"{decided.decision} ({decided.rule or 'default'})"

    if found.changes:
        output.table(
            ("ID", "RUN", "TOOL", "PRINCIPAL", "WAS", "WOULD BE"),
            (
                (
                    *(change.action_id, change.run_id, change.tool, change.principal),
                    verdict(change.was),
                    "; ".join([verdict(change.now), *change.errors.values()]),
                )
                for change in found.changes
            ),
        )
    say(f"{found.changed:,} of {count(found.decisions, 'decision')} would change.")
    if found.changed > len(found.changes):
        say(f"The first {len(found.changes):,} are listed.")
    if found.other_rule:
        say(f"{found.other_rule:,} would stay the same, but come from another rule.")
    if found.paths_resolved_here:
        say(
            f"For {found.paths_resolved_here:,} the log has no resolved path, so paths were "
            "resolved now, on the machine that read the log."
        )
    for why in sorted({each.why for each in found.undecidable}):
        ids = [str(each.action_id) for each in found.undecidable if each.why == why]
        listed = ", ".join(ids[:_MAX_LISTED_IDS]) + (", ..." if ids[_MAX_LISTED_IDS:] else "")
        say(f"Cannot decide {count(len(ids), 'call')} ({why}): {listed}", colour="yellow")
    if more := found.undecided - len(found.undecidable):
        say(f"Cannot decide {more:,} more.", colour="yellow")


def suggest(common: o.Common) -> None:
    """Print a least-privilege policy, with tests, drafted from the log's calls."""
    from wal_gateway.queries.policy_history import policy_suggest

    with output.progress("Drafting") as report:
        found = common.ask(policy_suggest, base_dir=os.getcwd(), progress=report)
    common.print(found, lambda _: say_lines(found.policy.removesuffix("\n")))


def schema(log: o.Log = None, policies: o.Policies = None, json: o.AsJson = False) -> None:
    """Print the JSON Schema of a rule file, for editors."""
    from wal_gateway.policy.language import json_schema

    output.print_json(json_schema())


def _load(given: str | None, app: str | None) -> "Policy":
    from wal_gateway.policy import load_policy

    if app is not None and given is None:
        from wal_gateway.gateway.adapter import Adapter

        return load_policy(Adapter(o.load_app(app)).setup.policies)
    return load_policy(o.policies_path(given))


def _lookups(app: str | None) -> list[str] | None:
    """None where they are not known, as a log service has its own."""
    if app is None:
        return None
    from wal_gateway.client.endpoint import Endpoint
    from wal_gateway.gateway.adapter import Adapter

    setup = Adapter(o.load_app(app)).setup
    return None if isinstance(setup.log, Endpoint) else [*setup.lookups]


def _known_tools(app: str | None, common: o.Common) -> "KnownTools | None":
    from wal_gateway.queries.policy_history import policy_tools

    if app is None and common.log is None:
        return None
    tools: dict[str, Any] = {}
    if common.log is not None:
        with output.progress("Reading the log") as report:
            tools.update(common.ask(policy_tools, progress=report))
    if app is not None:
        from wal_gateway.gateway.adapter import Adapter

        tools.update(Adapter(o.load_app(app)).registry.known_tools())
    return tools
