"""What one gateway holds, for the decorator, recovery and adapters to share."""

from collections.abc import Callable
from typing import Any

import attrs

from wal_gateway.authority.actions import Action
from wal_gateway.authority.messages import Admission
from wal_gateway.gateway.author_warnings import AuthorWarnings
from wal_gateway.gateway.registry import Registry
from wal_gateway.gateway.runs import Runs


@attrs.frozen(eq=False)
class Runtime:
    runs: Runs
    approval_wait: float
    on_approval: Callable[[Action], Any] | None
    registry: Registry = attrs.field(factory=Registry)
    # Told each of the log's answers to a call, in the caller's own context.
    watchers: list[Callable[[Admission], None]] = attrs.field(factory=list)
    warnings: AuthorWarnings = attrs.field(factory=AuthorWarnings)
