"""A program that follows the first release's manual works on today's source.

Each page is run as that release ran it, and must print what it shows, but for `CHANGED`.
"""

import re

import pytest
from rule_files import policy_of

from docs import pages, test_integration_pages, test_proxy_page
from wal_gateway.policy_tools.test_runner import run_tests

pytestmark = pytest.mark.extended

# What a page showed, and what stands in its place today. CHANGELOG.md must tell users of each.
CHANGED = {
    "docs/getting-started.md": (
        "```text\nRecovery: nothing was cut off.",
        "```text\nRecovery: the log is new, so it knows no earlier call.",
    ),
    "docs/recovery.md": ("A repeat will not run.\n", "A repeat is told that it is done.\n"),
}


@pytest.fixture
def released(release):
    def read(name):
        text = (release / name).read_text()
        if name in CHANGED:
            assert text.count(CHANGED[name][0]) == 1
            text = text.replace(*CHANGED[name])
        return text

    return read


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "docs/api.md",
        "docs/approvals.md",
        "docs/events.md",
        "docs/getting-started.md",
        "docs/incident.md",
        "docs/metrics.md",
        "docs/policy-tools.md",
        "docs/records.md",
        "docs/recovery.md",
    ],
)
def test_a_pages_examples_run(released, name, tmp_path):
    pages.run_examples(released(name), tmp_path)


@pytest.mark.parametrize("name", ["docs/evidence.md", "docs/retention.md"])
def test_a_pages_commands_run(released, name, log, command):
    pages.run_on_log(released(name), log, command)


def test_the_page_on_postgresql_runs(released, postgres, tmp_path, monkeypatch):
    pages.run_on_postgres(released("docs/postgres.md"), tmp_path, postgres, monkeypatch)


@pytest.mark.needs("curl", "jq")
def test_the_page_on_the_service_runs(released, site):
    done = pages.run_in_one_shell(released("docs/service.md"), site.folder)
    assert done.returncode == 0, done.stderr
    results = [action.result for action in site.gateway().actions()]
    assert results == ["Refunded A-17.", "Refunded B-9."]


@pytest.mark.parametrize("name", ["docs/policy.md", "docs/matchers.md"])
def test_a_pages_policies_pass_their_own_tests(released, name, tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", released(name), re.DOTALL)
    reports = [run_tests(policy_of(example, base_dir=tmp_path)) for example in examples]
    assert any(report.results for report in reports)
    assert [failure for report in reports for failure in report.failures] == []


def test_the_starter_policies_pass_their_own_tests(release, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("policy", "test", "--policies", release / "policies")


@pytest.mark.parametrize("page", test_integration_pages.EXAMPLES)
def test_a_frameworks_example_runs(release, page, tmp_path, monkeypatch, capsys):
    # That release's example also prints when Claude's own permissions ask.
    asked = ["A-1", "A-2"] if page == "claude" else ["A-2"]
    test_integration_pages.check_example(release, page, asked, tmp_path, monkeypatch, capsys)


def test_the_proxys_example_runs(release):
    test_proxy_page.check_example(release)


def test_the_proxys_client_configuration_starts(released, tmp_path):
    test_proxy_page.check_configuration(released("docs/integrations/proxy.md"), tmp_path)
