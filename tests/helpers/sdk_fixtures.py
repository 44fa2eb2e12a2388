"""Fixtures for tests of real client libraries."""

import os

import pytest
from faulty_server import FaultyServer

_SDK_SETTINGS = ("ANTHROPIC_", "AWS_", "AZURE_", "CELERY_", "GITHUB_", "OPENAI_API", "STRIPE_")


@pytest.fixture(scope="module")
def private_home(tmp_path_factory):
    """No client may find this machine's credentials, proxies or cloud metadata."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_SDK_SETTINGS) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setenv("XDG_CONFIG_HOME", str(home))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture
def server():
    with FaultyServer() as server:
        yield server
