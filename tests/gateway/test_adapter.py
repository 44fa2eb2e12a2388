"""The interface that adapters use: a call is admitted in one place and finished in another."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest

from wal_gateway.gateway.adapter import Adapter, ToolCall
from wal_gateway.gateway.admitted import Replayed
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.outbox import Outbox
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.policy import Policy


def admit(adapter):
    position = adapter.position("run", None)
    return run_sync(adapter.admit(position, ToolCall("pay", {"order": "A"}, call_id="1"), SYNC))


def test_a_call_is_finished_from_another_thread(site):
    adapter = Adapter(site.gateway())
    admitted = admit(adapter)
    admitted.start()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(run_sync, admitted.finish(Completion("paid"))).result()

    assert admit(adapter) == Replayed("paid")


@pytest.mark.parametrize(
    ("is_started", "state"), [(False, "not_started"), (True, "started_unknown")]
)
def test_a_call_that_is_let_go_is_unknown_only_if_it_started(site, is_started, state, monkeypatch):
    monkeypatch.setattr(Outbox, "_resend", lambda self: None)  # reads must not depend on its thread
    gateway = site.gateway()
    admitted = admit(Adapter(gateway))
    if is_started:
        admitted.start()

    admitted.release()

    assert [action.state for action in gateway.actions()] == [state]


def test_the_decision_is_at_most_15_frames_below_the_caller(site, monkeypatch):
    depths, decide = [], Policy.decide

    def measured(*args, **kwargs):
        depths.append(len(inspect.stack(0)))
        return decide(*args, **kwargs)

    monkeypatch.setattr(Policy, "decide", measured)
    pay = site.gateway().tool("pay", key="{order}")(lambda order: order)

    pay("A")

    assert 0 < depths[0] - len(inspect.stack(0)) <= 15
