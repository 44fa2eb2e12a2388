"""The `site` fixture: a log, a policy and a ledger, on any store, embedded or behind a service.

`site` is an embedded SQLite log. `pytest.mark.sites("sqlite", "postgres")`, on a test or as a
module's `pytestmark`, runs the test once for each kind. `--every-site` adds those in `more=`.
"""

import contextlib
import uuid

import pytest
from postgres_server import shared_server
from services import ServedSite
from sites import Site

KINDS = {
    "sqlite": Site,
    "postgres": Site,
    "served": ServedSite,
    "served-postgres": ServedSite,
}


def pytest_addoption(parser):
    parser.addoption("--every-site", action="store_true", help="add the sites that CI leaves out")


def pytest_generate_tests(metafunc):
    mark = metafunc.definition.get_closest_marker("sites")
    chosen = {
        each.args[0]
        for each in metafunc.definition.iter_markers("parametrize")
        if isinstance(each.args[0], str)
    }
    if mark and "site" in metafunc.fixturenames and "site" not in chosen:
        more = mark.kwargs.get("more", ()) if metafunc.config.getoption("every_site") else ()
        metafunc.parametrize("site", [*mark.args, *more], indirect=True)


@pytest.fixture(scope="session")
def postgres(pytestconfig):
    """A test that kills the server must start it again."""
    return shared_server(pytestconfig)


@pytest.fixture
def log_name():
    """The name of the site's log, if that is in PostgreSQL."""
    return uuid.uuid4().hex


def _site(request, tmp_path, log_name):
    kind = getattr(request, "param", "sqlite")
    log = shared_server(request.config).url(log_name) if kind.endswith("postgres") else None
    with contextlib.closing(KINDS[kind](tmp_path, log)) as site:
        yield site


site = pytest.fixture(_site, name="site")
either_site = pytest.fixture(_site, name="either_site", params=["sqlite", "postgres"])
any_site = pytest.fixture(_site, name="any_site", params=["sqlite", "postgres", "served"])
