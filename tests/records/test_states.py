"""What must hold of the state table, over every state that it can reach."""

from typing import get_args

import pytest

from wal_gateway.records import states
from wal_gateway.records.states import IllegalStep, Progress, advance


def moves():
    found, seen = [], [Progress()]
    for before in seen:
        for step in get_args(states.Step):
            if states.can_take(before.phase, step) and before.attempt < 3:
                after = advance(before, step, before.attempt + (step == "start"))
                found.append((before, step, after))
                if after not in seen:
                    seen.append(after)
    return found


MOVES = moves()


def test_every_phase_can_be_reached():
    assert {after.phase for _, _, after in MOVES} == set(get_args(states.Phase)) - {"proposed"}


def test_only_a_withdrawn_start_leads_back_to_not_started():
    for before, step, after in MOVES:
        if states.STATES[after.phase] == "not_started" != states.STATES[before.phase]:
            assert (before.phase, step, before.in_doubt) == ("running", "abandon", False)


def test_no_phase_that_needs_attention_is_a_dead_end():
    leavable = {before.phase for before, _, after in MOVES if after.phase != before.phase}
    assert leavable >= states.OPEN | states.UNSETTLED


def test_an_old_attempts_failure_changes_nothing_but_its_success_counts():
    retrying = Progress("running", "retried", 2, in_doubt=True)
    assert advance(retrying, "fail", 1) == retrying
    assert advance(retrying, "succeed", 1).phase == "succeeded"


@pytest.mark.parametrize("cut_off", [0, 1, 2])
@pytest.mark.parametrize(("start", "end"), [("succeeded", "compensated"), ("unknown", "succeeded")])
def test_a_late_success_counts_after_a_compensation_only_if_it_was_not_known(start, end, cut_off):
    progress = Progress(start, attempt=1)
    undoing = [*["compensate", "lose_owner"] * cut_off, "compensate", "find_compensated"]
    for step in [*undoing, "succeed"]:
        progress = advance(progress, step, 1)
    assert progress.phase == end


def test_a_withdrawn_compensation_says_nothing_of_an_earlier_one():
    again = advance(Progress("undo_unknown", attempt=1), "compensate", 1)
    assert advance(again, "abandon").phase == "undo_unknown"


def test_a_step_that_is_not_in_the_table_is_refused():
    with pytest.raises(IllegalStep):
        advance(Progress("denied", "denied"), "start", 1)
