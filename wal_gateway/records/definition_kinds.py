"""The records of tools' definitions: what an MCP server says that each of its tools is."""

import attrs

from wal_gateway.records.kinds import Marking

# The name of a change's mark goes on with the tool's.
CHANGED = "changed tool:"


def accepted_prefix(tool: str) -> str:
    """The marks of a tool's accepted definitions go on from this. No name has a line end."""
    return f"accepted tool:{tool}\n"


@attrs.define
class DefinitionAccepted(Marking):
    """The definition is the payload. A tool's first one is accepted `by` nobody."""

    kind = "definition.accepted"
    tool: str
    definition_hash: str
    by: str | None = None

    @property
    def mark(self) -> tuple[str, bool]:
        return accepted_prefix(self.tool) + self.definition_hash, True


@attrs.define
class DefinitionChanged(Marking):
    """The definition, which is the payload, is none of the tool's accepted ones."""

    kind = "definition.changed"
    tool: str
    definition_hash: str

    @property
    def mark(self) -> tuple[str, bool]:
        return CHANGED + self.tool, True


@attrs.define
class DefinitionSettled(Marking):
    """The tool's change has been accepted, or its server has taken the change back."""

    kind = "definition.settled"
    tool: str

    @property
    def mark(self) -> tuple[str, bool]:
        return CHANGED + self.tool, False
