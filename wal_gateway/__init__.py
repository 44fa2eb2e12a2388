"""A write-ahead policy gateway for AI agents' tool calls."""

import importlib
from typing import TYPE_CHECKING, Any

from wal_gateway import exit_status as _exits
from wal_gateway.errors import (
    AlreadyDone,
    ApprovalRequired,
    BadArguments,
    Denied,
    GatewayError,
    KeyConflict,
    LimitExceeded,
    LogUnavailable,
    OutcomeNotRecorded,
    OutcomeUnknown,
    PolicyError,
    RecordedFailure,
    UnguardedTools,
)

if TYPE_CHECKING:
    from wal_gateway import testing
    from wal_gateway.authority.actions import Action
    from wal_gateway.gateway.current import again, call_id, current_call
    from wal_gateway.gateway.error_classes import never_sent
    from wal_gateway.gateway.failures import NoEffect
    from wal_gateway.gateway.gateway import Gateway
    from wal_gateway.gateway.recovery_reports import RecoveryReport, RollbackReport
    from wal_gateway.gateway.refusals import Refusal
    from wal_gateway.gateway.runs import Run
    from wal_gateway.gateway.tools import Applied, NotApplied
    from wal_gateway.observe.journal import Journal

__all__ = [
    "Action",
    "AlreadyDone",
    "Applied",
    "ApprovalRequired",
    "BadArguments",
    "Denied",
    "Gateway",
    "GatewayError",
    "Journal",
    "KeyConflict",
    "LimitExceeded",
    "LogUnavailable",
    "NoEffect",
    "NotApplied",
    "OutcomeNotRecorded",
    "OutcomeUnknown",
    "PolicyError",
    "RecordedFailure",
    "RecoveryReport",
    "Refusal",
    "RollbackReport",
    "Run",
    "UnguardedTools",
    "again",
    "call_id",
    "current_call",
    "never_sent",
    "testing",
]

# Imported on first use, so that code which only reads a log never loads what can run a tool.
_HOMES = {
    "Action": "authority.actions",
    "Applied": "gateway.tools",
    "Gateway": "gateway.gateway",
    "Journal": "observe.journal",
    "NoEffect": "gateway.failures",
    "NotApplied": "gateway.tools",
    "RecoveryReport": "gateway.recovery_reports",
    "Refusal": "gateway.refusals",
    "RollbackReport": "gateway.recovery_reports",
    "Run": "gateway.runs",
    "again": "gateway.current",
    "call_id": "gateway.current",
    "current_call": "gateway.current",
    "never_sent": "gateway.error_classes",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "testing":
            return importlib.import_module("wal_gateway.testing")
        if name not in _HOMES:
            raise AttributeError(f"module 'wal_gateway' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"wal_gateway.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__


_exits.watch_program()
