"""The keys `approvals`, `links` and `people`."""

import pytest
from rule_files import policy_of

from wal_gateway.policy import InvalidPolicy
from wal_gateway.policy_tools.check import check


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("rules: [{id: a, ask: t, approvals: 0}]", "is not `1`, `2`"),
        ("rules: [{id: a, allow: t, approvals: 2}]", "nobody is asked"),
        ("rules: [{id: a, ask: t, links: true}]", "needs `approvers`"),
        ("people: [{name: 'finance:*', address: a@shop.test}]", "one person's name"),
        ("people: [{name: fay, address: 'a@shop.test,b@shop.test'}]", "one address"),
        ("people: [{name: fay, address: 'json://shop.test'}]", "one address"),
        ("people: [{name: fay}]", "needs `address`"),
        ("people: [{name: a, address: a@b.test}, {name: b, address: A@b.test}]", "already used"),
        ("people: [{name: a, address: a@b.test}, {name: A, address: b@b.test}]", "already used"),
    ],
)
def test_a_mistake_is_named(text, complaint):
    with pytest.raises(InvalidPolicy, match=complaint):
        policy_of(text)


def test_too_few_people_is_a_warning_so_that_removing_one_takes_effect():
    policy = policy_of("rules: [{id: a, ask: t, approvers: fay, approvals: 2, links: true}]")
    first, second = (problem.message for problem in check(policy))
    assert "wants 2 people" in first
    assert "no link is sent" in second
