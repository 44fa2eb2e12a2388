"""Every hold says what holds it, and has a way out."""

import re

import pytest
from sample_tools import ASK_ALL, asked, cut_off, held, raising, refunder

import wal_gateway
from wal_gateway import (
    AlreadyDone,
    Applied,
    Denied,
    GatewayError,
    KeyConflict,
    NotApplied,
    OutcomeUnknown,
    RecordedFailure,
    call_id,
)

pytestmark = pytest.mark.sites("sqlite", "postgres", "served", more=["served-postgres"])

FIRST, REWORDED = "as you asked", "as we agreed"
# By hold: how the earlier call ends, the retry's text, and its error.
HOLDS = {
    "unknown": (TimeoutError, FIRST, OutcomeUnknown),
    "unknown_reworded": (TimeoutError, REWORDED, OutcomeUnknown),
    "failed": (KeyError, FIRST, RecordedFailure),
    "succeeded": (None, FIRST, AlreadyDone),
    "succeeded_reworded": (None, REWORDED, OutcomeUnknown),
}


def holding(site, hold, **options):
    """The gateway, the tool, and a function that makes the held call in the same run."""
    ending, note, _ = HOLDS[hold]
    gateway = site.gateway()
    refund = refunder(site, gateway, raising(*filter(None, [ending])), **options)
    with cut_off(gateway.run("ticket")):
        held(ending, refund, "A", note=FIRST) if ending else refund("A", note=FIRST)

    def retry(name=None):
        with gateway.run("ticket"):
            try:
                if name is None:
                    return refund("A", note=note)
                with call_id(name):
                    return refund("A", note=note)
            except GatewayError as error:
                return error

    return gateway, refund, retry


@pytest.mark.parametrize("hold", HOLDS)
def test_a_hold_names_its_action_its_reason_and_a_command_that_works(site, hold):
    gateway, _, retry = holding(site, hold)
    [earlier] = gateway.actions()

    error = retry()

    assert (type(error), error.hold, error.action_id) == (HOLDS[hold][2], hold, earlier.id)
    why = "apart from their free text" if "reworded" in hold else "equal arguments"
    assert f"{why} (action {earlier.id})" in error.for_model
    assert "wal-gateway" not in error.for_model and "again()" not in error.for_model
    [named] = re.findall(r"`wal-gateway resolve (\d+) ", str(error))
    site.operator().resolve(int(named), NotApplied(), by="olga")
    assert retry() == "refunded A"


@pytest.mark.parametrize("hold", HOLDS)
def test_again_releases_all_but_an_equal_unknown_action_and_is_recorded(site, hold):
    gateway, _, retry = holding(site, hold)
    [earlier] = gateway.actions()

    with wal_gateway.again():
        result = retry()

    if hold == "unknown":
        assert isinstance(result, OutcomeUnknown)
        return
    intent = site.records("tool.intent")[-1]
    assert (result, intent["repeats"], intent["release"]) == ("refunded A", [earlier.id], "again")
    assert retry() == "refunded A"


def test_again_lets_a_call_by_once_and_never_frees_a_key(site):
    gateway = site.gateway()
    refund = refunder(site, gateway, raising(KeyError(), KeyError()))
    keyed = refunder(site, gateway, raising(KeyError()), name="keyed", key="{order}")
    held(KeyError, refund, "A")
    held(KeyError, keyed, "B")

    with wal_gateway.again():
        held(KeyError, refund, "A")
        held(RecordedFailure, refund, "A")
        assert held(RecordedFailure, keyed, "B").hold == "key"

    assert site.ledger.entries == ["A", "B", "A"]


def test_again_does_not_speak_for_the_calls_that_the_tool_makes(site):
    gateway = site.gateway()
    refund = refunder(site, gateway, raising(KeyError()))
    close_ticket = gateway.tool("close_ticket")(lambda: refund("A"))
    held(KeyError, refund, "A")

    with wal_gateway.again():
        held(RecordedFailure, close_ticket)


@pytest.mark.parametrize("hold", HOLDS)
def test_a_model_that_was_told_goes_past_a_success_only(site, hold):
    _, _, retry = holding(site, hold)

    told = [retry(), retry()] if "succeeded" not in hold else []
    told += [retry("c1"), retry("c1")]

    assert all(isinstance(each, HOLDS[hold][2]) for each in told)
    assert (retry("c2") == "refunded A") == ("succeeded" in hold)


def test_what_a_model_was_told_of_an_unknown_action_does_not_release_its_success(site):
    _, _, retry = holding(site, "unknown")
    site.operator().resolve(retry("c1").action_id, Applied("receipt"), by="olga")

    assert retry("c2").result == "receipt"


@pytest.mark.parametrize("key", [None, "{order}"])
@pytest.mark.parametrize("hold", ["unknown", "failed"])
@pytest.mark.parametrize("applied", [True, False])
def test_the_reconcile_hook_is_asked_on_the_repeat(site, hold, key, applied):
    _, refund, retry = holding(site, hold, key=key, settle_after=0)
    refund.reconcile(lambda action: Applied("found") if applied else NotApplied())

    answer = retry()

    assert getattr(answer, "result", answer) == ("found" if applied else "refunded A")
    assert site.ledger.entries == ["A"] * (1 if applied else 2)


def test_a_failure_stays_one_while_its_hook_cannot_tell(site):
    gateway, refund, retry = holding(site, "failed", settle_after=60)
    answers = raising(ConnectionError())
    refund.reconcile(lambda action: answers() or NotApplied())

    broken, early = retry(), retry()

    assert isinstance(broken.__cause__, ConnectionError)
    assert isinstance(early, RecordedFailure) and "seconds" in early.for_model
    assert gateway.action(early.action_id).outcome == "failed"
    site.pass_time(61)
    assert retry() == "refunded A"


def test_the_hook_frees_a_key_for_corrected_arguments(site):
    refund = refunder(site, site.gateway(), raising(KeyError()), key="{order}", settle_after=0)
    held(KeyError, refund, "A", 5)
    held(KeyConflict, refund, "A", 7)

    refund.reconcile(lambda action: NotApplied())

    assert refund("A", 7) == "refunded A"


def test_not_applied_corrects_a_success_that_was_undone_elsewhere(site):
    site.policy("rules: [{id: all, allow: '*'}]\nlimits: [{id: one, tools: refund, max: 1}]")
    gateway = site.gateway()
    refund = refunder(site, gateway, key="{order}")
    refund("A")

    site.operator().resolve(gateway.actions()[0].id, NotApplied(), by="olga")

    refund("A")
    assert site.ledger.entries == ["A", "A"]


@pytest.mark.parametrize("key", [None, "{order}"])
@pytest.mark.parametrize("way", ["approve", "again"])
def test_a_rejection_can_be_overturned_or_asked_anew(site, way, key):
    site.policy(ASK_ALL)
    refund = refunder(site, site.gateway(), key=key)
    action_id = asked(refund, "A")
    site.operator().reject(action_id, by="olga")
    assert f"wal-gateway approve {action_id}" in str(held(Denied, refund, "A"))

    if way == "again":
        with wal_gateway.again():
            action_id = asked(refund, "A")
    site.operator().approve(action_id, by="olga")

    assert refund("A") == "refunded A"


@pytest.mark.parametrize("which", [0, 1])
def test_the_first_hold_of_an_undeclared_tool_shows_lines_that_release_it(site, caplog, which):
    gateway = site.gateway()
    search = refunder(site, gateway, raising(KeyError()), name="search")
    declared = refunder(site, gateway, raising(KeyError()), effect="write")
    for tool in (search, declared):
        held(KeyError, tool, "A")
        held(RecordedFailure, tool, "A")
        held(RecordedFailure, tool, "A")

    [warning] = caplog.messages
    line = re.findall(r"^    (.+)$", warning, re.MULTILINE)[which]
    site.policy(f"rules: [{{id: all, allow: '*'}}]\ntools:\n  {line}")
    site.await_policy()
    assert refunder(site, site.gateway(), name="search")("A") == "refunded A"
