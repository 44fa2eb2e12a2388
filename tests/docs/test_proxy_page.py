"""The example runs, and so does what the manual shows."""

import json
import re
import subprocess
import sys

import pytest
from support import ROOT, cli

pytestmark = pytest.mark.slow

MANUAL = (ROOT / "docs" / "integrations" / "proxy.md").read_text()


def block(manual, language):
    return re.search(f"```{language}\n(.*?)```", manual, re.DOTALL)[1]


def check_example(root):
    command = [sys.executable, root / "examples" / "proxy" / "client.py"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[0] == lines[1] == "ok: Refunded 20 on order A-1."
    assert lines[-3:-1] == ["amount = 500", "ok: Refunded 500 on order A-2."]
    assert lines[-1].startswith("error:") and "denied" in lines[-1]


def test_the_example():
    check_example(ROOT)


def check_configuration(manual, tmp_path):
    for folder in ("guard", "work"):
        (tmp_path / folder).mkdir()
    (tmp_path / "guard" / "policy.yaml").write_text(block(manual, "yaml"))
    text = block(manual, "json").replace("/home/ann", str(tmp_path)).replace('"npx"', '"true"')
    for server in json.loads(text.replace("shop.example.com", "127.0.0.1"))["mcpServers"].values():
        done = cli(*server["args"], env=server.get("env"), input="")
        assert done.stdout == "" and all("new log" in line for line in done.stderr.splitlines())


def test_the_client_configuration_starts_under_the_manuals_policy(tmp_path):
    check_configuration(MANUAL, tmp_path)
