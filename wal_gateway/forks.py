"""Threads and held locks do not cross a fork, so their owners start afresh in the child."""

import os
import weakref
from typing import Protocol


class Forkable(Protocol):
    def after_fork(self) -> None: ...


_registered: weakref.WeakSet[Forkable] = weakref.WeakSet()


def tell_after_fork(listener: Forkable) -> None:
    _registered.add(listener)


def _tell() -> None:
    for listener in list(_registered):
        listener.after_fork()


os.register_at_fork(after_in_child=_tell)
