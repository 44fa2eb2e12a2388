"""A server's list of tools: which of them have changed, and which could never run."""

import collections
import hashlib
from collections.abc import Iterator

from wal_gateway.authority.callers import AccessScope
from wal_gateway.authority.definition_messages import ListedTool, ReviewedTools, ReviewTools
from wal_gateway.policy import Policy, in_scope
from wal_gateway.records.definition_kinds import (
    CHANGED,
    DefinitionAccepted,
    DefinitionChanged,
    DefinitionSettled,
    accepted_prefix,
)
from wal_gateway.records.kinds import Body
from wal_gateway.store import Transaction, View


def sha256_of(definition: str) -> str:
    return hashlib.sha256(definition.encode()).hexdigest()


def news(view: View, request: ReviewTools, access: AccessScope) -> list[tuple[Body, bytes | None]]:
    """The records, with their payloads, that the log lacks of these definitions."""
    by_name = collections.defaultdict(list)
    for tool in request.tools:
        if tool.definition is not None and _is_in_reach(tool.name, access):
            by_name[tool.name].append(tool)
    return [each for name, listed in by_name.items() for each in _news_of(view, name, listed)]


def record(transaction: Transaction, request: ReviewTools, access: AccessScope) -> None:
    for body, payload in news(transaction, request, access):
        transaction.append(body, payload=payload)


def review(
    view: View, policy: Policy | None, request: ReviewTools, access: AccessScope
) -> ReviewedTools:
    """There is no `policy` in observe mode, where rules stop nothing."""
    entry = view.index.entry(request.entry)
    run = view.index.run(entry.run_id)
    principals, scopes = (run.principal, *run.outer_principals), access.scopes(entry)
    names = {tool.name for tool in request.tools if _is_in_reach(tool.name, access)}
    changed = {t.name for t in request.tools if t.name in names and not _is_accepted(view, t)}
    if policy is not None:
        names = {
            name
            for name in names
            if in_scope(name, scopes) and policy.could_run(name, principals, name in changed)
        }
    return ReviewedTools(sorted(changed), sorted({tool.name for tool in request.tools} - names))


def _news_of(
    view: View, name: str, listed: list[ListedTool]
) -> Iterator[tuple[Body, bytes | None]]:
    unaccepted = [tool for tool in listed if not _is_accepted(view, tool)]
    if unaccepted and not view.index.marks_with(accepted_prefix(name)):
        first = unaccepted[0]
        yield DefinitionAccepted(name, _hash(view, first)), _payload(first)
        unaccepted = [tool for tool in unaccepted if tool.sha256 != first.sha256]
    seq = view.index.mark(CHANGED + name)
    if unaccepted:
        change = DefinitionChanged(name, _hash(view, unaccepted[0]))
        if seq is None or view.record(seq).body != change:
            yield change, _payload(unaccepted[0])
    elif seq is not None:
        yield DefinitionSettled(name), None


def _is_in_reach(name: str, access: AccessScope) -> bool:
    return access.tools is None or in_scope(name, [access.tools])


def _is_accepted(view: View, tool: ListedTool) -> bool:
    return view.index.mark(accepted_prefix(tool.name) + _hash(view, tool)) is not None


def _hash(view: View, tool: ListedTool) -> str:
    return view.digest(bytes.fromhex(tool.sha256))


def _payload(tool: ListedTool) -> bytes:
    return (tool.definition or "").encode()
