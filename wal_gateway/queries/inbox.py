"""The actions that wait for a person. The console's inbox and `approvals` both select here."""

from typing import Literal

import attrs

from wal_gateway.authority import answers, approvals
from wal_gateway.policy.globs import Globs
from wal_gateway.queries.action_status import TO_RESOLVE, Statuses, WaitingAction
from wal_gateway.queries.catalog import query
from wal_gateway.store import Store, View
from wal_gateway.store.index.rows import ActionRow

Section = Literal["all", "requests", "unresolved", "unused"]
# An unused approval needs nobody's answer, so `all` leaves it out.
SECTIONS: dict[Section, tuple[str, ...]] = {
    "all": ("waiting", *TO_RESOLVE),
    "requests": ("waiting",),
    "unresolved": TO_RESOLVE,
    "unused": ("approved",),
}


@attrs.frozen
class Inbox:
    # Oldest first.
    entries: list[WaitingAction]
    # How many match in each section.
    totals: dict[str, int]


@query("observer", name="console_inbox_section")
def whole_inbox(store: Store, *, section: Section = "all") -> Inbox:
    """One section of the inbox. It has no filter, with which an observer could guess names."""
    return inbox(store, section=section)


@query()
def inbox(
    store: Store,
    *,
    section: Section = "all",
    run_id: str | None = None,
    principal: str | None = None,
    tool: str | None = None,
    mine: bool = False,
    by: str = "",
) -> Inbox:
    """The actions that wait for a person. `mine` leaves out what you cannot approve."""
    with store.read() as view:
        found = matching(store, view, run_id, principal, tool, by if mine else None)
    return Inbox(
        [
            WaitingAction(action.id, standing, answers.version(action))
            for action, standing in found
            if standing in SECTIONS[section]
        ],
        {name: sum(word in words for _, word in found) for name, words in SECTIONS.items()},
    )


def matching(
    store: Store,
    view: View,
    run_id: str | None,
    principal: str | None,
    tool: str | None,
    approver: str | None,
) -> list[tuple[ActionRow, str]]:
    """Those of every section, each with its status. `tool` is a glob."""
    listed = {word for words in SECTIONS.values() for word in words}
    tools = Globs([tool or "*"])
    return [
        (action, standing)
        for action, standing in Statuses(store, view).watched
        if standing in listed
        and run_id in (None, action.run_id)
        and principal in (None, action.principal)
        and tools.match(action.tool)
        and (approver is None or standing in TO_RESOLVE or _may_answer(view, action, approver))
    ]


def _may_answer(view: View, action: ActionRow, by: str) -> bool:
    given = "approved" if action.phase == "awaiting" else "rejected"
    return approvals.objection(view, action, by, given) is None
