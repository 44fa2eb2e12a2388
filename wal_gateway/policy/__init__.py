"""Rule files, and the decisions that they give."""

from wal_gateway.policy.diagnostics import InvalidPolicy, Position, Problem
from wal_gateway.policy.engine import Explanation, Policy
from wal_gateway.policy.globs import in_scope
from wal_gateway.policy.history_reads import NotRecorded, RecordedHistory
from wal_gateway.policy.loader import compile_policy, compile_stored, load_policy, policy_text
from wal_gateway.policy.model import ApprovalTerms, Decision, PolicyInput, Source, ToolSettings
from wal_gateway.policy.rules import is_same_person, may_approve
from wal_gateway.policy.sources import read_sources

__all__ = [
    "ApprovalTerms",
    "Decision",
    "Explanation",
    "InvalidPolicy",
    "NotRecorded",
    "Policy",
    "PolicyInput",
    "Position",
    "Problem",
    "RecordedHistory",
    "Source",
    "ToolSettings",
    "compile_policy",
    "compile_stored",
    "in_scope",
    "is_same_person",
    "load_policy",
    "may_approve",
    "policy_text",
    "read_sources",
]
