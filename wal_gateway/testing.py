"""Help for testing programs that use a gateway."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import attrs

from wal_gateway.gateway.adapter import Adapter
from wal_gateway.gateway.gateway import Gateway

__all__ = ["isolated"]


@contextlib.contextmanager
def isolated(gateway: Gateway, policies: str | os.PathLike[str] | None = None) -> Iterator[Gateway]:
    """Give the gateway an empty temporary log, and other rule files if you name them."""
    adapter = Adapter(gateway)
    with tempfile.TemporaryDirectory(prefix="wal-gateway-") as folder:
        setup = attrs.evolve(adapter.setup, log=Path(folder), keys=None, journal=None)
        setup = attrs.evolve(setup, create=True, announces_new_log=False)
        if policies is not None:
            setup = attrs.evolve(setup, policies=Path(policies).absolute())
        with adapter.reconfigured(setup):
            yield gateway
