"""Archived records and payloads: their files, and reading them back."""
