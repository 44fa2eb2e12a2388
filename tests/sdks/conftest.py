import pytest


@pytest.fixture(scope="module", autouse=True)
def _always_private(private_home):
    pass
