"""Entering and leaving runs, and what is declared in them."""

import json

from wal_gateway.authority.credentials import os_user
from wal_gateway.authority.messages import AddContext, Enter, Entered, Leave
from wal_gateway.errors import NOT_SET_UP, Denied
from wal_gateway.records import kinds, values
from wal_gateway.records.digests import short
from wal_gateway.store import Transaction

MAX_RUN_DEPTH = 64


def enter(transaction: Transaction, request: Enter) -> Entered | Denied:
    index = transaction.index
    for entry in index.open_entries(request.owner, request.request):
        return Entered(entry.id, entry.run_id, entry.principal)
    outer = None
    if request.parent_entry is not None:
        outer = index.run(index.entry(request.parent_entry).run_id)
    run = index.find_run(request.run_id)
    if run is None:
        if outer is not None and len(outer.ancestors) + 1 >= MAX_RUN_DEPTH:
            return Denied(f"Runs nest at most {MAX_RUN_DEPTH} deep. Do the work in this run.")
        principal = request.principal or (outer.principal if outer else request.user or os_user())
    elif request.principal not in (None, run.principal):
        return Denied(
            f"The run {run.id!r} belongs to {run.principal!r}, and cannot be entered as "
            f"{request.principal!r}. Give each principal's run an id of its own."
        ).telling_model(NOT_SET_UP)
    elif outer is not None and outer.id not in (run.id, *run.ancestors[-1:]):
        return Denied(
            f"The run {run.id!r} did not begin inside {outer.id!r}, and entering it there would "
            "escape that run's labels and limits. Give the child run an id of its own, or none."
        ).telling_model(NOT_SET_UP)
    else:
        principal = run.principal
    attributes_hash = payload = None
    if request.attributes is not None:
        attributes_hash = transaction.keys.digest(values.canonical(request.attributes))
        root = index.run(known.root) if (known := run or outer) else None
        is_outermost = root is None or (root is run and outer is None)
        allowed = (attributes_hash, None) if is_outermost else (attributes_hash,)
        if root and root.attributes_hash not in allowed:
            return _fixed_attributes(root.id, is_outermost=is_outermost)
        if is_outermost:
            payload = values.dump(request.attributes)
    entered = kinds.RunEntered(
        request.owner,
        request.request,
        principal,
        run.parent_step if run else request.parent_step,
        request.parent_entry,
        request.tools,
        request.lasting,
        request.rerun,
        run.naming if run else request.naming,
        request.script,
        request.command and short(transaction.keys.digest(ascii(request.command).encode())),
        attributes_hash if payload else None,
    )
    seq = transaction.append(entered, request.run_id, payload=payload)
    return Entered(seq, request.run_id, principal)


def _fixed_attributes(root: str, *, is_outermost: bool) -> Denied:
    if is_outermost:
        message = (
            f"The run {root!r} has other attributes, and they cannot be changed. Give the same "
            "ones or none, or start a run with an id of its own."
        )
    else:
        message = (
            f"A run inside {root!r} has the attributes of {root!r}, and cannot be given others. "
            "Give them to the outermost run."
        )
    return Denied(message).telling_model(NOT_SET_UP)


def leave(transaction: Transaction, request: Leave) -> None:
    for entry in transaction.index.open_entries(request.owner, request.request):
        transaction.append(kinds.RunLeft(entry.id, request.ending), entry.run_id)


def add_context(transaction: Transaction, request: AddContext) -> None:
    """Only trusted context is kept, since only `run.trusts` needs to read it again."""
    trusted = request.trusted_text is not None
    content_hash = transaction.keys.digest(bytes.fromhex(request.sha256))
    crlf = (
        transaction.keys.digest(bytes.fromhex(request.crlf_sha256)) if request.crlf_sha256 else None
    )
    transaction.append(
        kinds.ContextAdded(request.context_id, content_hash, request.source, trusted, crlf),
        transaction.index.entry(request.entry).run_id,
        payload=json.dumps({"text": request.trusted_text}).encode() if trusted else None,
    )
