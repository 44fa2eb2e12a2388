"""What rules would say of calls that nobody is making, such as a read of each file in a search."""

from collections.abc import Sequence

from wal_gateway.authority.history import LogHistory
from wal_gateway.authority.messages import Preview
from wal_gateway.authority.trust_search import TrustSearch
from wal_gateway.policy import Policy, PolicyInput
from wal_gateway.store import View


def verdicts(
    view: View, policy: Policy, request: Preview, access: Sequence[str] | None, search: TrustSearch
) -> list[str]:
    """Limits are not asked, since nothing is spent."""
    entry, time = view.index.entry(request.entry), view.reading()
    run = view.index.run(entry.run_id)
    history = LogHistory(view.index, view, run, time.wall, time.lead, search)
    scopes = tuple(map(tuple, [*entry.scopes, *(() if access is None else [access])]))
    effect = policy.settings(request.tool).effect or "write"
    calls = (
        PolicyInput(
            request.tool,
            each.args,
            run.principal,
            effect,
            each.target,
            {},
            request.paths,
            run.id,
            len(run.ancestors),
            tuple(run.outer_principals),
            scopes,
            request.root,
        )
        for each in request.calls
    )
    return [policy.decide(call, history, charge=False).verdict for call in calls]
