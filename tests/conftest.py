import functools
import gc
import logging
import os
import sys
import threading

import pytest
import typer.main
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from wal_gateway import platforms

pytest_plugins = [
    "tiers",
    "site_fixtures",
    "log_fixtures",
    "service_fixtures",
    "sdk_fixtures",
    "release_fixtures",
]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever local modules are imported. A test's examples
# would then depend on the tests that its worker happened to run before it.
providers._get_local_constants = lambda: providers._local_constants


def pytest_configure():
    logging.getLogger("wal_gateway.new_log").disabled = True  # nearly every test has one
    for name in [name for name in os.environ if name.startswith("WAL_GATEWAY_")]:
        if not name.startswith("WAL_GATEWAY_TEST_"):
            del os.environ[name]
    # Tests start hundreds of processes, and each would otherwise compile every module again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Hundreds of commands run in this process or in forks of it, and each would build every parser.
    typer.main.get_command = functools.cache(typer.main.get_command)
    platforms.register_at_fork(after_in_child=_stop_measuring_coverage)
    os.environ.update(
        LANGSMITH_TRACING="false",
        OPENAI_AGENTS_DISABLE_TRACING="1",
        FASTMCP_CHECK_FOR_UPDATES="off",
        FASTMCP_TELEMETRY_MODE="off",
        PYDANTIC_AI_NO_BANNER="1",
        NO_GCE_CHECK="true",
        CREWAI_DISABLE_TELEMETRY="true",
        CREWAI_TRACING_ENABLED="false",
    )


def _stop_measuring_coverage():
    """A fork ends by SIGKILL or `os._exit`, so it would pay for tracing and save nothing."""
    if type(sys.gettrace()).__module__.startswith("coverage"):
        sys.settrace(None)
        threading.settrace(None)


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
