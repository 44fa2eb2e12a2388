"""Warnings about requests that too few people could answer.

They are not errors, so that taking a person out of the policy always takes effect.
"""

from collections.abc import Iterator

from wal_gateway.policy import Policy, Problem, people
from wal_gateway.policy.globs import is_literal
from wal_gateway.policy.limits import Limit
from wal_gateway.policy.rules import Rule
from wal_gateway.policy_tools.known_tools import warning


def short_of_people(policy: Policy) -> Iterator[Problem]:
    names = people.addresses(policy.contents.entries)
    asking: tuple[Rule | Limit, ...] = (*policy.contents.rules, *policy.contents.limits)
    for each in asking:
        terms, places = each.terms, each.entry.keys_at
        is_closed = terms.approvers and all(map(is_literal, terms.approvers))
        if is_closed and len({*map(people.person, terms.approvers)}) < terms.approvals:
            yield warning(
                places["approvals"],
                f"`{each.id}` wants {terms.approvals} people, and `approvers` names fewer",
                "Add approvers, or lower `approvals`.",
            )
        if terms.links and not any(people.named_by(terms, names)):
            yield warning(
                places["links"],
                f"no approver of `{each.id}` has an address, so no link is sent",
                "Add each one to `people`, as in `{name: fay, address: fay@shop.test}`.",
            )
