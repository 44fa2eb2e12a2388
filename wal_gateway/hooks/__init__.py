"""Guarding Claude Code and Codex through their command hooks. See docs/coding-agents.md."""
