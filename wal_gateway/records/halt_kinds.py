"""The kinds of record that a halt leaves."""

import attrs

from wal_gateway.records.kinds import Body, Marking

# The name of a halt's mark goes on with its id.
HALT = "halt:"


@attrs.define
class HaltPlaced(Marking):
    """No call that matches all that is given may start. The reason is the payload."""

    kind = "halt.placed"
    # This record's own seq.
    halt_id: int
    by: str
    principal: str | None = None
    halted_run: str | None = None
    tool: str | None = None

    @property
    def mark(self) -> tuple[str, bool]:
        return f"{HALT}{self.halt_id}", True


@attrs.define
class HaltLifted(Marking):
    kind = "halt.lifted"
    halt_id: int
    by: str

    @property
    def mark(self) -> tuple[str, bool]:
        return f"{HALT}{self.halt_id}", False


@attrs.define
class Halted(Body):
    """A halt kept an earlier action from starting, and left it as it was."""

    kind = "tool.halted"
    halt_id: int
