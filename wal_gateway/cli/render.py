"""Events, trees, traces and replays, for people."""

import collections
import datetime
from collections.abc import Iterable, Mapping, Sized
from typing import TYPE_CHECKING, Any

from wal_gateway import durations
from wal_gateway.cli import output
from wal_gateway.cli.output import count, say

if TYPE_CHECKING:
    from wal_gateway.queries.index.lookups import Action
    from wal_gateway.queries.provenance import ActionTrace, ContentTrace, Input
    from wal_gateway.queries.run_tree import Node, Tree

Json = dict[str, Any]

_SEVERITY_COLOURS = {"warning": "yellow", "error": "red"}
_REMEMBERED_ACTIONS = 10_000
_MAX_DRAWN_DEPTH = 64


class Ticker:
    """Only a proposal names its tool, so it is remembered for the action's later events."""

    def __init__(self) -> None:
        self._tools: collections.OrderedDict[str, str] = collections.OrderedDict()

    def show(self, events: Iterable[Json]) -> None:
        for event in events:
            ids, fields = event["correlation"], event["fields"]
            if "tool" in fields:
                self._tools[ids["action_id"]] = fields["tool"]
                if len(self._tools) > _REMEMBERED_ACTIONS:
                    self._tools.popitem(last=False)
            about = {
                "run": ids.get("session_id"),
                "action": ids.get("action_id"),
                "tool": self._tools.get(ids.get("action_id")),
                "rule": fields.get("rule"),
                "hold": fields.get("hold"),
            }
            named = (f"{name}={_short(value)}" for name, value in about.items() if value)
            head = f"{exact_time(event['unix_millis'])[11:]} {event['event_id']:>7}"
            what = f"{head}  {event['family']:<20} {_result(event):<24}"
            line = _joined(what, *named, _duration(event["duration_millis"]))
            say(line.rstrip(), colour=_SEVERITY_COLOURS.get(event["severity"]))


def metrics(found: Json) -> None:
    def text(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return _counts(value) if isinstance(value, dict) else f"{round(value, 3):,}"

    known = ((name, text(value)) for name, value in found.items() if value is not None)
    output.table(("METRIC", "VALUE"), known)


def replay(found: Json) -> None:
    window = found["window"]
    if found["events"]:
        say(
            f"{count(found['events'], 'event')}, {window['first_event_id']} to "
            f"{window['last_event_id']}, from {exact_time(window['first_unix_millis'])} to "
            f"{exact_time(window['last_unix_millis'])} UTC."
        )
    else:
        say("There are no events here.")
    for gap in window["missing"]:
        say(f"Events {gap['first']} to {gap['last']} are not here.", colour="yellow")
    for need in found["needs"]:
        say(need, colour="yellow")
    if found["torn_bytes"]:
        say(f"A torn last line of {count(found['torn_bytes'], 'byte')} was left out.")
    for state in ("lifecycle", "behaviour"):
        say(f"{state:<10} {found[state] or 'not reported'}")
    say(f"{'sessions':<10} {_counts(found['sessions'])}")
    for kind in ("policy", "approval", "tool", "inference"):
        say(f"{kind:<10} {_counts(found[f'{kind}_outcomes'])}")
    if found["timelines"]:
        say()
        output.table(
            ("ACTION", "SESSION", "TOOL", "STATE", "TIMELINE"),
            (
                (
                    *(_short(each[key]) for key in ("action_id", "session_id", "tool")),
                    each["state"],
                    " > ".join(step["result_code"] or step["family"] for step in each["steps"]),
                )
                for each in found["timelines"]
            ),
        )
    if found["timelines_omitted"]:
        say(f"Earlier actions: {found['timelines_omitted']:,}. --timelines shows more.")
    if found["unavailable_private_content"]:
        say("Arguments, results and messages are not in events, so they were not rebuilt.")


def tree(found: "Tree") -> None:
    last_child = {node.parent: node.seq for node in found.nodes}
    rails: list[str] = []
    for node in found.nodes:
        depth = node.depth or 0
        is_last = last_child[node.parent] == node.seq
        del rails[depth:]
        branch = ("`- " if is_last else "|- ") if depth else ""
        say("".join(rails[-_MAX_DRAWN_DEPTH:]) + branch + _node(node), colour=_colour(node))
        rails.append("" if not branch else "   " if is_last else "|  ")
    if found.next is not None:
        first, last = found.skipped + 1, found.skipped + found.shown
        say(f"These are steps {first:,} to {last:,} of {found.totals.steps:,}.")
        say(f"There is more: add `--after {found.next}`, or raise --limit.")


def content_trace(found: "ContentTrace") -> None:
    totals = found.totals
    if not totals.origins:
        say("No run has seen this content. Only content that is whole and unchanged is found.")
        return
    say("Came in:", bold=True)
    _items(found.origins, totals.origins)
    say()
    say(f"Seen by {count(totals.runs, 'run')}:", bold=True)
    output.table(
        ("RUN", "PRINCIPAL", "FROM (UTC)", "HOW"),
        (
            (
                run.run_id,
                run.principal,
                output.short_time(run.saw.at),
                f"took in the result of action {run.through_action}"
                if run.through_action
                else "directly",
            )
            for run in found.runs
        ),
    )
    _mention_rest(found.runs, totals.runs)
    say()
    later = count(totals.actions, "later action")
    say(f"{later}, with {count(totals.writes, 'write')} first:", bold=True)
    if found.actions:
        output.table(
            ("ID", "RUN", "TOOL", "EFFECT", "DECISION", "RULE", "OUTCOME", "TARGET"),
            (
                (a.id, a.run_id, a.tool, a.effect, a.decision, a.rule, a.outcome, a.target)
                for a in found.actions
            ),
        )
    _mention_rest(found.actions, totals.actions)


def action_trace(found: "ActionTrace") -> None:
    action, totals = found.action, found.totals
    say(f"Action {_action(action)}", bold=True)
    runs = ", inside ".join(f"{run.run_id} ({run.principal})" for run in found.runs)
    say(f"Asked for at {output.short_time(action.created_at)} UTC in the run {runs}.")
    say()
    say("In context:" if found.context else "Nothing was in its context.", bold=True)
    _items(found.context, totals.context)
    if found.elsewhere_in_tree:
        say()
        say("Taken in by other runs of its tree:", bold=True)
        _items(found.elsewhere_in_tree, totals.elsewhere_in_tree)


def _items(items: list["Input"], total: int) -> None:
    if items:
        rows = ((i.seq, output.short_time(i.at), i.run_id, _node(i)) for i in items)
        output.table(("RECORD", "TIME (UTC)", "RUN", "WHAT"), rows)
    _mention_rest(items, total)


def _mention_rest(shown: Sized, total: int) -> None:
    if total > len(shown):
        say(f"And {total - len(shown):,} more, which a higher --limit shows.")


def _node(node: "Node") -> str:
    match node.type:
        case "run":
            again = f"entered {node.times_entered} times" if node.times_entered > 1 else None
            state, took = node.state.replace("_", " "), _duration(node.duration_millis)
            return _joined(f"run {node.run_id} ({node.principal})", state, again, took)
        case "context":
            producer = getattr(node, "produced_by", None)
            return _joined(
                f"context {node.context_id}",
                "trusted" if node.trusted else "untrusted",
                node.source and f"from {node.source}",
                producer and f"the result of action {producer}",
            )
        case "action":
            return _action(node)
        case "repeat":
            verb, ending = "repeat of", node.answer
        case "adopted":
            verb, ending = "started", ""
        case _:
            verb, ending = "result of", node.outcome
    return _joined(f"{verb} action {node.action_id} {node.tool}", node.target, ending)


def _action(action: "Action") -> str:
    return _joined(
        f"{action.id} {action.tool}",
        action.target,
        f"{action.decision} ({action.rule or action.reason})",
        None if action.enforced else "not enforced",
        "crashed" if action.crashed else None,
        action.outcome,
        None if action.disposition in ("none", "denied") else action.disposition,
        f"{action.attempts} attempts" if action.attempts > 1 else None,
        _duration(action.duration_millis),
    )


def _colour(node: "Node") -> str | None:
    if node.type == "run":
        return "yellow" if node.state == "cut_off" else None
    if node.type != "action":
        return None
    if node.disposition in ("denied", "quarantined") or node.outcome == "failed":
        return "red"
    return None if node.state == "completed" else "yellow"


def _result(event: Json) -> str:
    reason = event["reason_code"] if event["reason_code"] != "rule_matched" else None
    return (event["result_code"] or "") + (f" ({reason})" if reason else "")


def _joined(*parts: str | None) -> str:
    return "  ".join(filter(None, parts))


def _counts(counts: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {round(number, 3):,}" for name, number in counts.items())


def _duration(millis: int | None) -> str | None:
    return None if millis is None else durations.describe(millis)


def _short(name: object) -> object:
    """Enough of a pseudonym to tell it from others, and for `wal-gateway pseudonym`."""
    is_pseudonym = isinstance(name, str) and name.startswith("id:") and len(name) == 35
    return str(name)[:11] if is_pseudonym else name


def exact_time(millis: int) -> str:
    try:
        moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(milliseconds=millis)
    except OverflowError:
        return f"{millis} ms after 1970"
    return moment.isoformat(" ", "milliseconds")
