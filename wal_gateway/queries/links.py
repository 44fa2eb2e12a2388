"""The secrets in approval links. Each lets one person answer one request, once.

Nothing is stored. A secret is derived from the log's keys, so every process that sends a notice
sends the same one, and the request's own records tell whether it has been used.
"""

import contextlib
import hmac
import itertools
import re
from collections.abc import Iterable, Iterator

import attrs

from wal_gateway.authority import answers, approvals, deliveries
from wal_gateway.errors import GatewayError
from wal_gateway.policy import ApprovalTerms, Policy, may_approve, people
from wal_gateway.queries.action_status import Statuses
from wal_gateway.queries.limit_usage import stored_policy
from wal_gateway.store import Store, View
from wal_gateway.store.index.rows import ActionRow

# The action, its decision, the person and the signature. Hex survives every chat's markup.
_SECRET = re.compile(r"(([0-9]{1,18})-([0-9]{1,18})-[0-9a-f]{16})-([0-9a-f]{32})")


class DeadLink(GatewayError):
    """Its message tells nothing of the request but that it is over."""


class ForgedLink(DeadLink):
    def __init__(self) -> None:
        super().__init__("This link is not valid. Check that all of it was copied.")


@attrs.frozen
class Link:
    action_id: int
    name: str
    address: str
    # Of the request that it answers.
    version: str
    secret: str = attrs.field(repr=False)


def links_of(store: Store, view: View, action: ActionRow) -> list[Link]:
    """One for each person who may still approve the action by a link."""
    statuses = Statuses(store, view)
    if statuses.of(action) != "waiting":
        return []
    return [
        link
        for link in _issued(store, view, statuses, action)
        if not approvals.has_endorsed(action, link.name)
    ]


def rules_without_sender(view: View, statuses: Statuses) -> list[str]:
    """The rules in use that have `links: true`, unless a live process mails and serves links."""
    senders = {owner for cursor in deliveries.cursors(view) for owner in cursor.senders or ()}
    if any(owner.id in senders for owner in statuses.live_owners):
        return []
    found: set[str] = set()
    for digest in _live_policies(statuses) or view.index.latest_policies(1):
        with contextlib.suppress(GatewayError):  # the rest of `status` needs no keys
            if policy := stored_policy(view, digest):
                found |= {term.rule for term in _terms_in(policy) if term.links and term.rule}
    return sorted(found)


def open_link(store: Store, secret: str) -> Link:
    """Raises DeadLink. The signature is checked before the log is asked anything."""
    parts = _SECRET.fullmatch(secret)
    if parts is None or not hmac.compare_digest(parts[4], _sign(store, parts[1])):
        raise ForgedLink
    with store.read() as view:
        statuses, action = Statuses(store, view), view.index.find_action(int(parts[2]))
        if action is None:
            raise DeadLink("This request is no longer in the log.")
        status = statuses.of(action)
        if status == "expired" or (status == "abandoned" and action.approver is None):
            raise DeadLink("This link has expired, together with its request.")
        if status != "waiting" or action.decision_seq != int(parts[3]):
            raise DeadLink("This request has been answered or closed, so its link no longer works.")
        for link in _issued(store, view, statuses, action):
            if hmac.compare_digest(link.secret, secret):
                if approvals.has_endorsed(action, link.name):
                    raise DeadLink(approvals.LINK_IS_USED)
                return link
    raise DeadLink("This link has been withdrawn by a change of the policy.")


def _issued(store: Store, view: View, statuses: Statuses, action: ActionRow) -> list[Link]:
    decided = approvals.asked(view, action)
    terms = approvals.terms_of(decided)
    if not all(term.links for term in terms):
        return []
    policy = stored_policy(view, decided.policy_digest)
    invited = _invited(policy, terms) if policy else None
    # Taking a person out of the policy withdraws their links. A policy that lacks the request's
    # rules may be that of another program on the same log, so it has no say.
    views = [*_invitations(view, _live_policies(statuses), terms)]
    views = views or [*itertools.islice(_invitations(view, view.index.latest_policies(), terms), 1)]
    requesters, links = approvals.requesters(view, action), []
    for name, address in (invited or {}).items():
        is_kept = any(each.get(name) == address for each in views)
        if is_kept and may_approve(terms, name, requesters) is None:
            # A log that is restored from a backup uses its ids again, but no idempotency key.
            person = _sign(store, f"{action.idempotency_key}\n{name}\n{address}")[:16]
            signed = f"{action.id}-{action.decision_seq}-{person}"
            secret = f"{signed}-{_sign(store, signed)}"
            links.append(Link(action.id, name, address, answers.version(action), secret))
    return links


def _live_policies(statuses: Statuses) -> set[str]:
    return {owner.policy_digest for owner in statuses.live_owners if owner.policy_digest}


def _invitations(
    view: View, digests: Iterable[str], asked: list[ApprovalTerms]
) -> Iterator[dict[str, str]]:
    for digest in digests:
        policy = stored_policy(view, digest)
        if policy and (found := _invited(policy, asked)) is not None:
            yield found


def _terms_in(policy: Policy) -> list[ApprovalTerms]:
    return [*(e.terms for e in policy.contents.rules), *(e.terms for e in policy.contents.limits)]


def _invited(policy: Policy, asked: list[ApprovalTerms]) -> dict[str, str] | None:
    """Whom this policy sends links for those rules, or None if it has none of them."""
    ids = {term.rule for term in asked}
    if not (terms := [term for term in _terms_in(policy) if term.rule in ids]):
        return None
    return {
        name: address
        for name, address in people.addresses(policy.contents.entries).items()
        if all(term.links and any(people.named_by(term, [name])) for term in terms)
    }


def _sign(store: Store, text: str) -> str:
    return hmac.digest(store.keys().derive("approval links"), text.encode(), "sha256")[:16].hex()
