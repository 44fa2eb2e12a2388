"""What the proxy and its authority say to each other about a server's definitions of its tools."""

import attrs


@attrs.frozen
class ListedTool:
    name: str
    # Of the definition, in hex.
    sha256: str
    # As JSON. Without it, nothing is recorded of the tool.
    definition: str | None = None


@attrs.define
class ReviewTools:
    """Tools as their server lists them. `entry` names the run that would call them."""

    entry: int
    tools: list[ListedTool]


@attrs.define
class ReviewedTools:
    # Those with a definition that nobody has accepted, and those of which no call could run.
    changed: list[str]
    hidden: list[str]
