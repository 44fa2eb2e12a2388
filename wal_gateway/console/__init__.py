"""The web console. docs/console.md is its manual."""
