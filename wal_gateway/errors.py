"""What a guarded call can raise, apart from the tool's own exceptions.

A message says what to do next. It holds no argument values, except the command or the path for
which a shell line or a search is refused.
"""

from typing import Any, Self

ASK_AN_OPERATOR = "Do not work around this. Tell your user that an operator has to look into it."
# For a fault in how the program or its log is set up, which no model can put right.
NOT_SET_UP = f"The call was not made, as the tool is not set up for it. {ASK_AN_OPERATOR}"


class GatewayError(Exception):
    """The base of every error that the gateway raises.

    If an earlier action stopped the call, `action_id` is that action and `hold` says why.
    """

    hold: str | None = None
    _for_model: str | None = None
    # Whether it came out of a guarded tool's own code, and so is not that call's refusal.
    _ended_a_tool = False

    def __init__(self, message: str, *, action_id: int | None = None) -> None:
        super().__init__(message)
        self.action_id = action_id

    @property
    def for_model(self) -> str:
        """The message without operators' commands, which a model could only pass on or misuse."""
        return self._for_model or str(self)

    @for_model.setter
    def for_model(self, text: str) -> None:
        self._for_model = text

    def telling_model(self, text: str) -> Self:
        """For a message that has commands, paths, addresses or advice for a developer."""
        self.for_model = text
        return self


class Denied(GatewayError):
    """The policy refused the call. `rule` is the deciding rule's id, or None if none matched."""

    def __init__(
        self, message: str, *, action_id: int | None = None, rule: str | None = None
    ) -> None:
        super().__init__(message, action_id=action_id)
        self.rule = rule


class LimitExceeded(Denied):
    """The call would pass a limit. `rule` is the limit's id."""


class ApprovalRequired(GatewayError):
    """The call runs once a person has approved it and it is made again."""

    # Whether this very call made the request, so that nobody can have seen it yet.
    is_new = False

    def __init__(
        self, message: str, *, action_id: int | None = None, rule: str | None = None
    ) -> None:
        super().__init__(message, action_id=action_id)
        self.rule = rule


class NotInLog(GatewayError):
    """The log has no run, action or content of that name."""

    @classmethod
    def run(cls, run_id: str) -> Self:
        return cls(f"This log has no run {run_id!r}. `wal-gateway log` shows each action's.")

    @classmethod
    def action(cls, action_id: int) -> Self:
        return cls(f"This log has no action {action_id}. `wal-gateway log` lists them.")


class LogUnavailable(GatewayError):
    """The log could not be opened or written, so the tool did not run."""

    _for_model = f"The call was not made, as its log is unavailable. {ASK_AN_OPERATOR}"


class OutcomeNotRecorded(GatewayError):
    """The tool ran and returned `result`, but the log could not be told so yet."""

    def __init__(self, message: str, *, action_id: int | None = None, result: Any = None) -> None:
        super().__init__(message, action_id=action_id)
        self.result = result


class OutcomeUnknown(GatewayError):
    """The action may or may not have taken effect, and nothing has settled which."""


class AlreadyDone(GatewayError):
    """An equal call has taken effect. `result` is its result, if that is kept and this caller's."""

    def __init__(self, message: str, *, action_id: int | None = None, result: Any = None) -> None:
        super().__init__(message, action_id=action_id)
        self.result = result


class KeyConflict(GatewayError):
    """The business key belongs to an action with other arguments or another principal."""


class RecordedFailure(GatewayError):
    """An equal call raised the type named in `error_type`, and may have had an effect first."""

    def __init__(
        self, message: str, *, action_id: int | None = None, error_type: str | None = None
    ) -> None:
        super().__init__(message, action_id=action_id)
        self.error_type = error_type


class BadArguments(GatewayError):
    """The arguments cannot be recorded, so the tool did not run."""


class PolicyError(GatewayError):
    """The rule files are missing or wrong, so nothing runs."""

    _for_model = f"The call was not made, as the policy could not be loaded. {ASK_AN_OPERATOR}"


class UnguardedTools(ValueError):
    """An agent has tools that the gateway cannot guard, and `unguarded=` does not name them.

    It is a fault in the program, so it is no `GatewayError` and no model is told of it.
    """
