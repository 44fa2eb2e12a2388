"""The JSON Schema of a rule file, for editors."""

from typing import Any

from wal_gateway.policy.language import FILE


def json_schema() -> dict[str, Any]:
    """It knows the keys and their shapes. Conditions, patterns and ids are left to the loader."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "wal-gateway rule file",
        **FILE.schema(),
    }
