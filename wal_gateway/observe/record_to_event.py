"""The privacy boundary: one record in, one event out.

Text in a record reaches its event only as a pseudonym, or by choosing among codes written here.
"""

import contextlib
import json
from collections.abc import Callable, Mapping
from typing import Any, get_args

import orjson

from wal_gateway.observe import vocabulary
from wal_gateway.observe.event import SCHEMA_VERSION, Json
from wal_gateway.observe.pseudonyms import Pseudonyms
from wal_gateway.records import holds, kinds, record

POLICY_RESULTS = {"allow": "allowed", "ask": "approval_required", "deny": "denied"}
TOOL_OUTCOMES: tuple[str, ...] = get_args(kinds.Outcome)
_POLICY_REASONS = {
    "rule": "rule_matched",
    "default": "default",
    "unevaluable": "unevaluable",
    "unreadable": "unreadable",
    "limit": "limit_exceeded",
    "narrowed": "narrowed",
}
_CODES = frozenset(
    {"closed", "died", "vanished", "finished", "exception", "owner_gone", "approved", "rejected"}
    | {"read", "idempotent", "write", "withdrawn", "no_credential", "expired"}
    | {*holds.ROWS, holds.KEY, *get_args(kinds.Release)}
).union(
    *map(
        get_args,
        (kinds.Outcome, kinds.Hook, kinds.Finding, kinds.QuarantineReason, kinds.RepeatAnswer),
    )
)
_SEVERITIES = {
    **dict.fromkeys(("denied", "rejected", "failed", "died", "vanished", "lost"), "warning"),
    **dict.fromkeys(("cut_off", "key_conflict", "settling"), "warning"),
    **dict.fromkeys(("unknown", "quarantined", "stale", "hook_failed"), "error"),
}
# By a kind, or else by its prefix: family, component, origin, and what the event leaves out.
_HEADS: dict[str, tuple[str, str, str, tuple[str, ...]]] = {
    "tool.intent": ("tool_proposal", "tool", "model", ("tool_arguments",)),
    "policy.decision": ("policy_decision", "policy", "policy", ("tool_arguments",)),
    "approval": ("approval_decision", "policy", "operator", ()),
    "credential": ("credential", "credentials", "gateway", ("credential",)),
    "tool.outcome": ("tool_result", "tool", "tool", ("tool_result",)),
    "tool": ("tool_execution", "tool", "gateway", ()),
    "recovery.resolved": ("recovery", "recovery", "operator", ()),
    "recovery": ("recovery", "recovery", "gateway", ()),
    "operator": ("operator_remark", "control", "operator", ("operator_text",)),
    "run": ("run", "run", "host", ()),
    "context": ("context", "run", "host", ("context_content",)),
    "policy": ("policy_change", "policy", "gateway", ()),
    **dict.fromkeys(("log", "owner", "clock"), ("gateway", "log", "gateway", ())),
    **dict.fromkeys(("retention", "checkpoint", "key"), ("retention", "log", "operator", ())),
    **dict.fromkeys(("token", "payload"), ("access", "control", "operator", ())),
}
_OTHER = ("other", "log", "gateway", ())

# An event's result code, reason code and fields.
_Details = tuple[str | None, str | None, Json]


def parse(raw: bytes) -> Any:
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        # A name may hold a lone surrogate, which orjson refuses.
        return json.loads(raw)


def line_of(event: Json) -> bytes:
    with contextlib.suppress(orjson.JSONEncodeError):
        line = orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)
        if line.isascii():
            return line
    # A name that is shown as it is may hold anything.
    return record.compact_json(event).encode() + b"\n"


def _code(value: str) -> str:
    return value if value in _CODES else "other"


class Translator:
    def __init__(self, pseudonyms: Pseudonyms, *, show_names: bool = False) -> None:
        self._pseudonym = pseudonyms
        self._name: Pseudonyms = (lambda sort, name: str(name)) if show_names else pseudonyms

    def event(self, fields: Json) -> Json:
        """Raises KeyError, TypeError or ValueError if `fields` is not a record."""
        if fields["schema_version"] > record.SCHEMA_VERSION:
            raise ValueError(
                f"it has schema_version {fields['schema_version']}, and this wal-gateway reads "
                f"up to {record.SCHEMA_VERSION}"
            )
        kind = fields["kind"]
        family, component, origin, redacted = (
            _HEADS.get(kind) or _HEADS.get(kind.partition(".")[0]) or _OTHER
        )
        result, reason, details = _DETAILS.get(kind, Translator._plain)(self, fields)
        correlation = {}
        if "run_id" in fields:
            correlation["session_id"] = self._pseudonym("session", fields["run_id"])
        if "call_hash" in fields:
            correlation["request_id"] = self._pseudonym("request", fields["call_hash"])
        if "action_id" in fields:
            correlation["action_id"] = self._pseudonym("action", fields["action_id"])
        event = {
            "schema_version": SCHEMA_VERSION,
            "event_id": int(fields["seq"]),
            "unix_millis": int(fields["unix_millis"]),
            "severity": _SEVERITIES.get(result or "", "info"),
            "component": component,
            "family": family,
            "origin": origin,
            "correlation": correlation,
            "duration_millis": None,
            "retry_count": 0,
            "result_code": result,
            "reason_code": reason,
            "redaction_flags": [*redacted],
            "fields": details,
        }
        if "attempt" in fields:
            event["retry_count"] = max(fields["attempt"] - 1, 0)
        if "duration_millis" in fields:
            event["duration_millis"] = int(fields["duration_millis"])
        if kind == "host.event":
            event |= _host_event(fields)
        return event

    def _plain(self, fields: Json) -> _Details:
        """A kind that this version has is a code. Any other could be anybody's text."""
        if fields["kind"] not in kinds.BODY_TYPES:
            return None, None, {}
        subject, _, verb = fields["kind"].partition(".")
        several = _HEADS.get(subject, _OTHER)[0] in ("retention", "access", "gateway", "other")
        return f"{subject}_{verb}" if several else verb, None, {}

    def _intent(self, fields: Json) -> _Details:
        details = {
            "tool": self._name("tool", fields["tool"]),
            "effect": _code(fields["effect"]),
            "keyed": "key_hash" in fields,
            "new_context": len(fields["context_refs"]),
        }
        if "repeats" in fields:
            details["repeats"] = len(fields["repeats"])
        if "released_by" in fields:
            details["by"] = self._pseudonym("principal", fields["released_by"])
        if "inherits" in fields:
            details["inherits"] = self._pseudonym("action", fields["inherits"])
        return "proposed", _code(fields["release"]) if "release" in fields else None, details

    def _repeated(self, fields: Json) -> _Details:
        details = {"hold": _code(fields["hold"])} if "hold" in fields else {}
        return "replayed", _code(fields["answer"]), details

    def _superseded(self, fields: Json) -> _Details:
        return "superseded", None, {"successor": self._pseudonym("action", fields["successor"])}

    def _decision(self, fields: Json) -> _Details:
        details = {
            "principal": self._pseudonym("principal", fields["principal"]),
            "enforced": bool(fields.get("enforced", True)),
            "approved": "approved_by" in fields,
            "errors": len(fields.get("errors", ())),
        }
        if fields["policy_rule"] is not None:
            details["rule"] = self._name("rule", fields["policy_rule"])
        reason = _POLICY_REASONS.get(fields["reason"], "other")
        return POLICY_RESULTS[fields["decision"]], reason, details

    def _credential(self, fields: Json) -> _Details:
        identity = self._pseudonym("credential", fields["credential"])
        return "resolved", None, {"credential": identity, "scopes": len(fields["scope"])}

    def _started(self, fields: Json) -> _Details:
        charged = {charge[0] for charge in fields.get("charges", ())}
        return "started", None, {"limits_charged": len(charged)}

    def _outcome(self, fields: Json) -> _Details:
        reason = None
        if fields.get("still_running"):
            reason = "still_running"
        elif fields.get("retrying"):
            reason = "retrying"
        return _code(fields["outcome"]), reason, {}

    def _entered(self, fields: Json) -> _Details:
        details = {
            "principal": self._pseudonym("principal", fields["principal"]),
            "child": fields["parent_step"] is not None,
            "rerun": bool(fields.get("rerun")),
        }
        return "entered", None, details

    def _left(self, fields: Json) -> _Details:
        if fields["ending"] == "finished":
            return "finished", None, {}
        return "cut_off", _code(fields["ending"]), {}

    def _context(self, fields: Json) -> _Details:
        context = self._pseudonym("context", fields["context_id"])
        return "added", None, {"context": context, "trusted": bool(fields["trusted"])}

    def _approval(self, fields: Json) -> _Details:
        return _code(fields["answer"]), None, {"by": self._pseudonym("principal", fields["by"])}


def _because(result: str, field: str) -> Callable[[Translator, Json], _Details]:
    return lambda _, fields: (result, _code(fields[field]), {})


_DETAILS: Mapping[str, Callable[[Translator, Json], _Details]] = {
    "tool.intent": Translator._intent,
    "policy.decision": Translator._decision,
    "credential.resolved": Translator._credential,
    "tool.started": Translator._started,
    "tool.outcome": Translator._outcome,
    "run.entered": Translator._entered,
    "run.left": Translator._left,
    "context.added": Translator._context,
    "approval.decided": Translator._approval,
    "owner.closed": _because("owner_closed", "ending"),
    "tool.replayed": Translator._repeated,
    "recovery.superseded": Translator._superseded,
    "tool.abandoned": _because("abandoned", "reason"),
    "recovery.started": _because("started", "hook"),
    "recovery.verdict": lambda _, fields: (_code(fields["verdict"]), None, {}),
    "recovery.quarantined": _because("quarantined", "reason"),
    "recovery.resolved": _because("resolved", "verdict"),
}


def _host_event(fields: Json) -> Json:
    try:
        vocabulary.check_host_event(fields)
    except ValueError:
        # A later version wrote it, with codes that this one cannot vouch for.
        return {"origin": "host", "result_code": None, "redaction_flags": ["content_omitted"]}
    family = vocabulary.HOST_FAMILIES[fields["family"]]
    copied = ("family", "severity", "correlation", "fields", "result_code", "reason_code")
    event = {key: fields.get(key) for key in copied} | {
        "component": family.component,
        "origin": "host",
        "retry_count": int(fields.get("retry_count", 0)),
        "redaction_flags": [*family.redacted],
    }
    if "digest" in fields:
        event["fields"] = {**fields["fields"], "digest": fields["digest"]}
        event["redaction_flags"] = ["diagnostic_capture", *family.redacted]
    return event
