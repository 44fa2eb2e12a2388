"""Help for testing programs that use a gateway."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import attrs

from wal_gateway.gateway.gateway import Gateway
from wal_gateway.gateway.session import Opener

__all__ = ["isolated"]


@contextlib.contextmanager
def isolated(gateway: Gateway, policies: str | os.PathLike[str] | None = None) -> Iterator[Gateway]:
    """Give the gateway an empty temporary log, and other rule files if you name them."""
    runs = gateway._runs
    opener, has_opened_one = runs.opener, runs.has_opened_one
    with tempfile.TemporaryDirectory(prefix="wal-gateway-") as folder:
        setup = attrs.evolve(opener.setup, log=Path(folder), keys=None, journal=None)
        setup = attrs.evolve(setup, create=True, announces_new_log=False)
        if policies is not None:
            setup = attrs.evolve(setup, policies=Path(policies).absolute())
        runs.opener, runs.has_opened_one = Opener(setup), False
        outer = runs.position.get()
        runs.position.set(None)
        try:
            yield gateway
        finally:
            runs.position.set(outer)
            runs.opener.close()
            runs.opener, runs.has_opened_one = opener, has_opened_one
