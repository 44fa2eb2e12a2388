"""Which tests `--quick` and `--standard` run. CONTRIBUTING.md says what each tier is for.

`--standard` leaves out tests that are marked `extended`, and `--quick` those marked `slow` too.
Tests marked `frameworks` need an environment of their own, and only `--frameworks` runs them.
Most tests get their mark here, from their place or from the server that they use.
"""

import os
import re
import shutil
from pathlib import Path

import postgres_server
import pytest

from wal_gateway.platforms import IS_WINDOWS

TESTS = Path(__file__).parent.parent
PLACES = {
    "frameworks": ("frameworks",),
    "extended": (
        "console/test_investigating.py",
        "console/test_pages.py",
        "crashes",
        "docs/test_other_frameworks_page.py",
        "docs/test_proxy_page.py",
        "docs/test_recipes.py",
        "docs/test_resuming_page.py",
        "formats/test_migration.py",
        "hooks/test_calls.py",
        "hooks/test_failures.py",
        "integrations/test_claude.py",
        "integrations/test_claude_ways_in.py",
        "integrations/test_fastmcp_ways_in.py",
        "integrations/test_langchain_ways_in.py",
        "integrations/test_openai_arrivals.py",
        "integrations/test_pydantic_ai_ways_in.py",
        "policy/shell/test_lines.py",
        "proxy/test_holds.py",
        "proxy/test_http.py",
        "proxy/test_lookups.py",
        "proxy/test_process.py",
        "proxy/test_reference_servers.py",
        "proxy/test_served.py",
        "retention/test_crashes.py",
        "sdks",
        "service/test_server.py",
        "store/postgres",
    ),
    "windows": ("windows",),
    "slow": (
        "client",
        "console",
        "integrations",
        "platforms/test_processes.py",
        "proxy",
        "service",
    ),
}
# These have tests for each framework. Other files would import what that environment lacks.
SHARED_WITH_FRAMEWORKS = (
    "docs/test_integration_pages.py",
    "docs/test_other_frameworks_page.py",
    "docs/test_resuming_page.py",
    "integrations/test_every_framework.py",
    "integrations/test_reconcile.py",
    "integrations/test_repeats.py",
    "integrations/test_threads.py",
)
# These are looked for among the words of a test's parameters, and as whole names of its fixtures.
SERVERS = {
    "frameworks": {"adk"},
    "extended": {"browser", "bucket", "claude", "postgres", "s3", "served", "vault"},
    "posix": {"postgres", "s3", "served", "vault"},
    "slow": {"replica"},
}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out slow and extended tests")
    parser.addoption("--standard", action="store_true", help="leave out extended tests")
    parser.addoption("--frameworks", action="store_true", help="run only tests marked frameworks")


def _left_out(config):
    apart = set() if config.getoption("frameworks") else {"frameworks"}
    return _tiers_left_out(config) | apart | {"posix" if IS_WINDOWS else "windows"}


def _tiers_left_out(config):
    if config.getoption("quick"):
        return {"slow", "extended"}
    return {"extended"} if config.getoption("standard") else set()


def pytest_configure(config):
    if _tiers_left_out(config):  # so that a test which lacks its mark shows on any machine
        postgres_server.find_programs = lambda: None


def _marks_of_place(path):
    return {
        mark
        for mark, places in PLACES.items()
        if any(path.is_relative_to(TESTS / place) for place in places)
    }


def pytest_ignore_collect(collection_path, config):
    """Collecting these would import frameworks and clients, which is slow in itself."""
    if config.getoption("frameworks") and collection_path.is_file():
        is_shared = any(collection_path == TESTS / place for place in SHARED_WITH_FRAMEWORKS)
        return not (is_shared or "frameworks" in _marks_of_place(collection_path)) or None
    return bool(_marks_of_place(collection_path) & _left_out(config)) or None


def pytest_itemcollected(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = set(getattr(item, "fixturenames", ()))
    for value in parameters:
        if isinstance(value, str) and re.fullmatch(r"[\w.-]+", value):
            names.update(re.split(r"[.-]", value))
    marks = _marks_of_place(item.path) | {mark for mark in SERVERS if SERVERS[mark] & names}
    for needs in item.iter_markers("needs"):
        marks.add("extended")
        if missing := [program for program in needs.args if not shutil.which(program)]:
            item.add_marker(pytest.mark.skip(f"{' and '.join(missing)} must be on PATH"))
    if item.get_closest_marker("wine"):
        marks.add("extended")
        if not Path(os.environ.get("WAL_GATEWAY_TEST_WINE", TESTS.parent / ".wine")).is_dir():
            item.add_marker(pytest.mark.skip("run `.ci/wine setup` first"))
    for mark in marks:
        item.add_marker(mark)


def pytest_collection_modifyitems(config, items):
    left_out, kept, dropped = _left_out(config), [], []
    for item in items:
        is_wanted = not config.getoption("frameworks") or item.get_closest_marker("frameworks")
        is_kept = is_wanted and not any(map(item.get_closest_marker, left_out))
        (kept if is_kept else dropped).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)
