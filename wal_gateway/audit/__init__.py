"""Proving what a log holds: verification, checkpoints and bundles. See docs/evidence.md."""
