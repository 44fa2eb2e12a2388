"""What an MCP tool found, as plain data for a condition."""

from typing import Any

from wal_gateway.integrations.model_messages import text_of


def data_of(structured: Any, content: Any) -> Any:
    """Its structured content, or else its text."""
    if structured is None:
        return text_of({"content": content})
    # Servers wrap a value that is no object. Left so, an empty list would have a size of 1.
    is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
    return structured["result"] if is_wrapped else structured
