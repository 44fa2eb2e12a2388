"""The web console. docs/console.md is its manual."""

from wal_gateway.console.app import console

__all__ = ["console"]
