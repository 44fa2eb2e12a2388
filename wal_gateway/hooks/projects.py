"""A gateway for each project, since a policy's relative paths start at the project's folder."""

import time

import attrs

from wal_gateway.errors import PolicyError
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.hooks.installation import Installation
from wal_gateway.integrations.claude_cli.sessions import Sessions
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.io_mode import ASYNC

_RELOAD_SECONDS = 5


class Project:
    def __init__(self, installation: Installation, root: str) -> None:
        gateway = Gateway(installation.log, installation.policy, create=False)
        self.guard = Conversations(gateway, None, None, None)
        self.guard.reconfigure(attrs.evolve(self.guard.setup, root=root))
        # Hosts make their sessions' ids up, so an approval also reaches a retry in a new session.
        self.sessions = Sessions(self.guard, kind="request")

    async def require_policy(self) -> None:
        """A program keeps its old rules if an edit breaks them. Here, nobody would notice that."""
        authority = await self.guard.local_authority(ASYNC)
        deadline = time.monotonic() + _RELOAD_SECONDS
        while not authority.is_policy_current():
            if time.monotonic() > deadline:
                raise PolicyError("The rule files have changed, and have not been loaded yet.")
            await ASYNC.sleep(0.05)
        if problem := authority.in_force.problem:
            raise PolicyError(problem)
