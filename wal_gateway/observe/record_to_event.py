"""The privacy boundary: one record in, one event out.

Text in a record reaches its event only as a pseudonym, or by choosing among codes written here.
"""

import contextlib
import json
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
    "halted": "halted",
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
    **dict.fromkeys(("cut_off", "key_conflict", "settling", "placed", "halted"), "warning"),
    "changed": "warning",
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
    "halt": ("halt", "control", "operator", ("operator_text",)),
    "definition": ("tool_definition", "tool", "gateway", ()),
    "run": ("run", "run", "host", ()),
    "context": ("context", "run", "host", ("context_content",)),
    "policy": ("policy_change", "policy", "gateway", ()),
    **dict.fromkeys(("log", "owner", "clock"), ("gateway", "log", "gateway", ())),
    **dict.fromkeys(("consumer", "delivery"), ("gateway", "log", "gateway", ())),
    **dict.fromkeys(("retention", "checkpoint", "key"), ("retention", "log", "operator", ())),
    **dict.fromkeys(("token", "payload"), ("access", "control", "operator", ())),
}
_OTHER = ("other", "log", "gateway", ())
# By a kind: its result code, and the field that has its reason.
_WITH_A_REASON = {
    "owner.closed": ("owner_closed", "ending"),
    "run.left": ("cut_off", "ending"),
    "tool.abandoned": ("abandoned", "reason"),
    "recovery.started": ("started", "hook"),
    "recovery.quarantined": ("quarantined", "reason"),
    "recovery.resolved": ("resolved", "verdict"),
}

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
        result, reason, details = self._details(kind, fields)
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

    def _details(self, kind: str, fields: Json) -> _Details:
        pseudonym = self._pseudonym
        match kind:
            case "tool.intent":
                return self._intent(fields)
            case "policy.decision":
                return self._decision(fields)
            case "tool.started":
                charged = {charge[0] for charge in fields.get("charges", ())}
                return "started", None, {"limits_charged": len(charged)}
            case "tool.outcome":
                flags = filter(fields.get, ("still_running", "retrying"))
                return _code(fields["outcome"]), next(flags, None), {}
            case "tool.replayed":
                details = {"hold": _code(fields["hold"])} if "hold" in fields else {}
                return "replayed", _code(fields["answer"]), details
            case "run.entered":
                return self._entered(fields)
            case "run.left" if fields["ending"] == "finished":
                return "finished", None, {}
            case "context.added":
                context = pseudonym("context", fields["context_id"])
                return "added", None, {"context": context, "trusted": bool(fields["trusted"])}
            case "definition.accepted" | "definition.changed" | "definition.settled":
                return kind.partition(".")[2], None, {"tool": self._name("tool", fields["tool"])}
            case "credential.resolved":
                identity = pseudonym("credential", fields["credential"])
                return "resolved", None, {"credential": identity, "scopes": len(fields["scope"])}
            case "approval.decided":
                return _code(fields["answer"]), None, {"by": pseudonym("principal", fields["by"])}
            case "approval.endorsed":
                return "endorsed", None, {"by": pseudonym("principal", fields["by"])}
            case "recovery.superseded":
                return "superseded", None, {"successor": pseudonym("action", fields["successor"])}
            case "recovery.verdict":
                return _code(fields["verdict"]), None, {}
        if kind in _WITH_A_REASON:
            result, field = _WITH_A_REASON[kind]
            return result, _code(fields[field]), {}
        # A kind that this version has is a code. Any other could be anybody's text.
        if kind not in kinds.BODY_TYPES:
            return None, None, {}
        subject, _, verb = kind.partition(".")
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

    def _entered(self, fields: Json) -> _Details:
        details = {
            "principal": self._pseudonym("principal", fields["principal"]),
            "child": fields["parent_step"] is not None,
            "rerun": bool(fields.get("rerun")),
        }
        return "entered", None, details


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
