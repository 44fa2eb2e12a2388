"""The named values of `data:`, which conditions read."""
