"""The periodic worker and the fork registry, and that nothing else does their jobs."""

import gc
import os
import threading
import weakref
from pathlib import Path

import wal_gateway
from wal_gateway import forks
from wal_gateway.periodic import UNTIL_WOKEN, Periodic


def test_no_other_module_registers_a_fork_handler():
    root = Path(wal_gateway.__file__).parent
    found = [path for path in root.rglob("*.py") if "register_at_fork" in path.read_text()]
    assert [path for path in found if path.parent.name != "platforms"] == [root / "forks.py"]


class Resettable:
    def __init__(self, fails=False):
        self.fails, self.was_reset = fails, False
        forks.reset_in_child(self.reset)

    def reset(self):
        self.was_reset = True
        if self.fails:
            raise OSError("no descriptor is left")


def test_a_child_resets_every_object_though_one_fails_and_both_sides_resume(monkeypatch):
    lock, paused = threading.Lock(), []
    monkeypatch.setattr(forks, "_pauses", [])
    monkeypatch.setattr(forks, "_methods", weakref.WeakKeyDictionary())
    forks.pause_for_fork(lambda: paused.append(True) or lock)
    objects = [Resettable(), Resettable(fails=True), Resettable()]
    if not (child := os.fork()):
        os._exit(0 if all(each.was_reset for each in objects) and not lock.locked() else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert paused
    assert not lock.locked()
    assert not any(each.was_reset for each in objects)


def test_the_registry_keeps_no_object_alive():
    reference = weakref.ref(Resettable())
    gc.collect()
    assert reference() is None


def test_a_step_that_keeps_failing_is_logged_once_and_tried_again(caplog):
    steps, recovered = [], threading.Event()

    def step():
        steps.append(None)
        if len(steps) < 4:
            raise OSError("away")
        recovered.set()
        return UNTIL_WOKEN

    worker = Periodic("test", 0.001, step)
    worker.start()
    assert recovered.wait(10)
    assert worker.stop()
    assert len(steps) == 4
    assert caplog.text.count("will try again") == 1


def test_a_wake_starts_a_step_and_a_stop_lets_it_finish():
    began, may_end, seen = threading.Event(), threading.Event(), []

    def step():
        began.set()
        may_end.wait(10)
        seen.append("step")

    worker = Periodic("test", UNTIL_WOKEN, step, on_stop=lambda: seen.append("stop"))
    worker.start()
    worker.wake()
    assert began.wait(10)
    assert not worker.stop(timeout=0)
    may_end.set()
    assert worker.stop()
    assert seen == ["step", "stop"]
