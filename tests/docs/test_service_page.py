"""docs/service.md, run in one shell, as its steps share a service and a token."""

import re

import pytest
import typer
from docs.pages import run_in_one_shell
from support import ROOT

from wal_gateway.cli.app import app

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs" / "service.md").read_text()


@pytest.mark.needs("curl", "jq")
def test_the_page_guards_a_call_from_python_and_one_with_curl(site):
    done = run_in_one_shell(PAGE, site.folder)
    assert done.returncode == 0 and all("new log" in line for line in done.stderr.splitlines())
    assert "The tool runs here." in done.stdout
    assert [(a.result, a.principal) for a in site.gateway().actions()] == [
        ("Refunded A-17.", "support:alice"),
        ("Refunded B-9.", "support:alice"),
    ]


def test_the_deployment_files_use_options_that_exist():
    serve = typer.main.get_command(app).commands["serve"]
    options = {name for parameter in serve.params for name in parameter.opts}
    texts = [path.read_text() for path in (ROOT / "deploy").iterdir()]
    starts = re.findall(r"^(?:ExecStart|ENTRYPOINT).*", "".join(texts), re.MULTILINE)
    assert len(starts) == 2
    assert set(re.findall(r"--[\w-]+", "".join(starts))) <= options
