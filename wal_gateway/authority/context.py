"""What the steps of one request share."""

from collections.abc import Sequence

import attrs

from wal_gateway.authority.callers import AccessScope
from wal_gateway.authority.credentials import CredentialFetcher
from wal_gateway.authority.facts import FactFetcher
from wal_gateway.authority.history import Searches
from wal_gateway.authority.messages import Admit, Credential, Permit, Refusal
from wal_gateway.authority.owners import Owners
from wal_gateway.errors import Denied
from wal_gateway.policy import Policy
from wal_gateway.records import kinds
from wal_gateway.store import Prerequisite, Store, Transaction
from wal_gateway.store.index.rows import ActionRow


@attrs.define
class StepContext:
    store: Store
    transaction: Transaction
    policy: Policy
    enforcing: bool
    owners: Owners
    secrets: CredentialFetcher
    access: AccessScope
    searches: Searches
    facts: FactFetcher

    def is_same_tool(self, action: ActionRow, tool: str, formerly: Sequence[str]) -> bool:
        """An agent's token cannot rename a tool, or one tool could spend another's approval."""
        if action.tool == tool or action.tool in self.policy.settings(tool).formerly:
            return True
        return action.tool in formerly and self.access.root is None

    def is_read_only(self, request: Admit) -> bool:
        return request.origin.read_only and self.policy.settings(request.tool).effect is None

    def credential(
        self, action: ActionRow, tool: str | None
    ) -> Credential | Prerequisite | Refusal:
        """`tool` is the name that the caller says the action's tool has now."""
        if tool is None or not self.is_same_tool(action, tool, [action.tool]):
            tool = action.tool
        found = self.secrets.get(self.policy.credential(tool))
        if isinstance(found, Denied):
            found.action_id = action.id
            return Refusal(found)
        return found

    def deadline(self, timeout: float | None) -> int | None:
        return None if timeout is None else self.transaction.now + int(timeout * 1e6)

    def start(
        self, action: ActionRow, credential: Credential, mark: kinds.Started | kinds.HookStarted
    ) -> None:
        resolved = kinds.CredentialResolved(credential.identity, list(credential.scope))
        self.transaction.note(action, resolved)
        self.transaction.note(action, mark)

    def permit(self, action: ActionRow, credential: Credential, deadline: int | None) -> Permit:
        granted = Permit(action.id, action.attempt, action.idempotency_key, None, credential)
        if deadline is not None:
            granted.seconds_left = max(deadline - self.transaction.now, 0) / 1e6
            granted.deadline = self.transaction.wall / 1e6 + granted.seconds_left
        return granted
