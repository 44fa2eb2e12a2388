"""The first release, taken from the repository's history."""

import subprocess

import pytest
from support import ROOT

FIRST_RELEASE = "c6f88d1"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with the release's package, manual and examples."""
    parts = ["wal_gateway", "README.md", "docs", "examples", "policies"]
    try:
        packed = subprocess.check_output(["git", "-C", ROOT, "archive", FIRST_RELEASE, *parts])
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"needs Git and the commit {FIRST_RELEASE}: try `git fetch --unshallow`")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", folder], input=packed, check=True)
    return folder
