"""The bounds of a start that is recorded ahead of a host's prompt."""

import pytest

from wal_gateway import ApprovalRequired, GatewayError
from wal_gateway.authority.messages import Answer, Consent, Origin
from wal_gateway.gateway.adapter import Adapter, ToolCall
from wal_gateway.io_mode import SYNC, run_sync


def put_to_ann(site, terms=""):
    site.policy(f"rules:\n  - {{id: pushes, ask: push, {terms}}}\n")
    adapter = Adapter(site.gateway())
    position, call = adapter.position("s", "ann"), ToolCall("push", {"to": "main"})
    with pytest.raises(ApprovalRequired) as asked:
        run_sync(adapter.admit(position, call, SYNC))
    call.origin = Origin(consents=(Consent(asked.value.action_id, "ann", is_pending=True),))
    return adapter, run_sync(adapter.admit(position, call, SYNC))


@pytest.mark.parametrize(
    "terms", ["approvers: [bob]", "self_approval: false", "approvers: [ann, bob], approvals: 2"]
)
def test_nothing_starts_if_that_persons_yes_would_not_be_enough(site, terms):
    with pytest.raises(ApprovalRequired):
        put_to_ann(site, terms)


@pytest.mark.sites("served")
def test_nothing_starts_in_a_served_log(site):
    with pytest.raises(GatewayError, match="ahead of a person's answer"):
        put_to_ann(site)


def test_only_the_person_asked_answers_and_only_once(site):
    adapter, admitted = put_to_ann(site)
    id, authority = admitted.receipt.action_id, run_sync(adapter.local_authority(SYNC))
    with pytest.raises(GatewayError, match="not waiting for approval"):
        adapter.gateway.reject(id)
    with pytest.raises(GatewayError, match="not put to bob"):
        run_sync(authority.note_answer_at_prompt(Answer(id, "approved", "bob"), SYNC))
    for given in ("approved", "rejected"):
        run_sync(authority.note_answer_at_prompt(Answer(id, given, "ann"), SYNC))
    assert len(site.records("approval.decided")) == 1
    assert adapter.gateway.action(id).state == "started_unknown"
    admitted.release()
