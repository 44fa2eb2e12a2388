"""The crash harness. docs/crash-testing.md describes it."""

import sys
from pathlib import Path

# It deploys logs, services and PostgreSQL just as the tests do.
sys.path.append(str(Path(__file__).parents[2] / "tests" / "helpers"))
