import gc
import logging
import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["site_fixtures", "log_fixtures", "service_fixtures", "sdk_fixtures"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# `--quick` leaves out the tests that are marked `slow`. A test gets the mark by itself if it is in
# one of these folders, or if its file, a fixture or a parameter is named after a server.
SLOW_FOLDERS = {
    "console",
    "crashes",
    "integrations",
    "proxy",
    "sdks",
    "service",
    "client",
    "store/postgres",
}
SERVERS = re.compile(r"(\w+-)*(postgres|served|s3|bucket|vault|browser|replica)(-\w+)*")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out servers and other slow tests")


def _in_slow_folder(path):
    here = Path(__file__).parent
    return any(path.is_relative_to(here / folder) for folder in SLOW_FOLDERS)


def _needs_server(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = (item.path.stem.removeprefix("test_"), *getattr(item, "fixturenames", ()), *parameters)
    return any(isinstance(name, str) and SERVERS.fullmatch(name) for name in names)


def pytest_ignore_collect(collection_path, config):
    """Collecting these folders would import the frameworks, which is slow in itself."""
    return (config.getoption("quick") and _in_slow_folder(collection_path)) or None


def pytest_itemcollected(item):
    if _in_slow_folder(item.path) or _needs_server(item):
        item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)


def pytest_configure():
    logging.getLogger("wal_gateway.new_log").disabled = True  # nearly every test has one
    for name in [name for name in os.environ if name.startswith("WAL_GATEWAY_")]:
        if not name.startswith("WAL_GATEWAY_TEST_"):
            del os.environ[name]
    # Tests start hundreds of processes, and each would otherwise compile every module again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(
        LANGSMITH_TRACING="false",
        OPENAI_AGENTS_DISABLE_TRACING="1",
        FASTMCP_CHECK_FOR_UPDATES="off",
        FASTMCP_TELEMETRY_MODE="off",
        PYDANTIC_AI_NO_BANNER="1",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skip((yield))


def _without_skip(report):
    """CI installs all that the tests need, so there a skip is a hole."""
    if report.skipped and os.environ.get("WAL_GATEWAY_TEST_REQUIRE"):
        report.outcome, report.longrepr = "failed", f"Not allowed to skip: {report.longrepr}"
    return report


def pytest_collection_finish():
    """Or every full collection, here and in each fork, walks all that the frameworks imported."""
    gc.freeze()
