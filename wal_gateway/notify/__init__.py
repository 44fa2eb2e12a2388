"""Telling people and programs of what happens in the log, at least once."""
