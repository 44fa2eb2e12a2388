"""The SQLite store of an embedded log."""
