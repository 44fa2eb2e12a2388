"""Reads the manual's pages, and runs their examples.

A page's examples run in order, in one empty folder. A block whose first line is `# NAME.py` or
`# NAME.yaml`, or that has `title="NAME"`, is saved as that file; other YAML is the policy. Other
Python is run. Each shell line must exit with 0, or as its comment `# exits with N` says. A text
block straight after a shell block is its output, in which `...` stands for anything.
"""

import contextlib
import os
import re
import shlex
import subprocess
import sys
import uuid
from pathlib import Path

from postgres_server import PASSWORD
from support import ROOT

BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```\n*', re.DOTALL | re.MULTILINE)
INSTALLS_OR_TESTS = re.compile(r"\b(pipx?|venv|pytest|git clone|uv sync|uv tool)\b|^cd |\.ci/run")
LAUNCHER = re.compile(r"\buv run |\.venv/bin/")


def page(name):
    return (ROOT / "docs" / name).read_text()


def run(arguments, folder, status=0):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        arguments, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == status, f"{arguments[-1]}\n{done.stdout}{done.stderr}"
    return done.stdout


def run_shell(text, folder):
    output = ""
    for line in LAUNCHER.sub("", text.replace("\\\n", "")).splitlines():
        if line.strip() and not INSTALLS_OR_TESTS.search(line.partition(" #")[0]):
            status = re.search(r"# exits with (\d+)", line)
            # With `exit` after it, a killed command gives the status that a shell's user sees.
            command = ["bash", "-o", "pipefail", "-c", f"{line}\nexit $?"]
            output += run(command, folder, int(status[1]) if status else 0)
    return output


def run_examples(markdown, folder):
    ran, output, shell_ended_at = 0, "", None
    for block in BLOCK.finditer(markdown):
        language, file, text = block.groups()
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", text):
            file = named[1]
        if file or language == "yaml":
            path = folder / (file or "policies/policy.yaml")
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        elif language == "python":
            run([sys.executable, "-c", text], folder)
            ran += 1
        elif language in ("sh", "bash"):
            output, shell_ended_at = run_shell(text, folder), block.end()
            ran += 1
        elif language == "text" and block.start() == shell_ended_at:
            pattern = ".*".join(map(re.escape, text.split("...")))
            assert re.fullmatch(pattern, output, re.DOTALL), output
    assert ran, "the page has no example"


def run_in_one_shell(markdown, folder):
    """For a page whose steps share a service in the background, and variables."""
    script = "set -eo pipefail\ntrap 'kill $!; wait' EXIT\nmkdir policies\n"
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", markdown, re.DOTALL | re.MULTILINE):
        script += {
            "sh": text,
            "python": f"python -c {shlex.quote(text)}\n",
            "yaml": f"echo {shlex.quote(text)} > policies/policy.yaml\n",
        }[language]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        ["bash", "-c", script],
        cwd=folder,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )


def run_on_log(markdown, log, command):
    """For a page whose commands need a log that has a history."""
    script = "".join(re.findall(r"```sh\n(.*?)```", markdown, re.DOTALL))
    script = re.sub(r"than \d+d", "than 0s", script.replace("ticket-42", "ticket-anna"))
    said = ""
    with contextlib.chdir(log.folder):
        for line, arrow, file in re.findall(r"^wal-gateway (.*?)(?: (>>?) (.+))?$", script, re.M):
            output = command(*shlex.split(line))
            if arrow:
                with open(file, "a" if arrow == ">>" else "w", encoding="utf-8") as saved:
                    saved.write(output)
            else:
                said += output
    assert said.count("OK: ") == script.count("wal-gateway verify") > 0
    return said


def run_on_postgres(markdown, folder, server, monkeypatch):
    """For a page that expects the URLs of a log's owner and of its writer."""
    name = uuid.uuid4().hex
    role = f"role_{name}"
    server.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    monkeypatch.setenv("OWNER_URL", server.url(name))
    monkeypatch.setenv("WRITER_URL", server.url(name, user=role))
    monkeypatch.setenv("WRITER", role)
    run_examples(markdown, folder)
