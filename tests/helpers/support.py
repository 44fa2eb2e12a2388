"""What tests share: a gateway in a temporary folder, commands, and agents that get killed."""

import contextlib
import io
import json
import logging
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from unittest import mock

from wal_gateway import platforms

ROOT = Path(__file__).parents[2]
VECTORS = ROOT.parent / "shared" / "vectors"
ALLOW_ALL = "rules: [{id: all, allow: '*'}]"
# These import a program, or take over signals and file descriptors.
NEED_A_PROCESS = {"--app", "console", "proxy", "serve"}


def write_policy(path, text):
    """By rename, so that a running gateway never sees half of it."""
    draft = path.with_name(f".{path.name}.new")
    draft.write_text("version: 1\n" + textwrap.dedent(text), encoding="utf-8")
    platforms.replace(draft, path)
    return path


def cli(*arguments, cwd=None, expect=0, env=None, input=None, process=False):
    """Run the command, and check its exit status.

    It runs in this process, unless `process` is set or it would change the process for good.
    """
    words = list(map(str, arguments))
    run = _run_in_new_process if process or NEED_A_PROCESS & set(words) else _run_here
    done = run(words, cwd or os.getcwd(), {**os.environ, **(env or {})}, input or "")
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def _run_in_new_process(words, cwd, env, input):
    command = [sys.executable, "-m", "wal_gateway", *words]
    return subprocess.run(
        command, cwd=cwd, capture_output=True, encoding="utf-8", env=env, input=input
    )


def _run_here(words, cwd, env, input):
    from wal_gateway.cli import main

    stdin, stdout, stderr = (
        io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", write_through=True)
        for text in (input, "", "")
    )
    streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
    status = 0
    with (
        contextlib.chdir(cwd),
        mock.patch.dict(os.environ, {name: str(value) for name, value in env.items()}),
        mock.patch.multiple(sys, argv=["wal-gateway", *words], path=[*sys.path], **streams),
        # Without pytest's handlers, warnings reach standard error as they do for a user.
        mock.patch.object(logging.root, "handlers", []),
        # `--app` turns background work off for the rest of its process.
        mock.patch("wal_gateway.gateway.process_kind._is_command", False),
    ):
        try:
            main()
        except SystemExit as ending:
            status = ending.code or 0
    printed = (stream.buffer.getvalue().decode() for stream in (stdout, stderr))
    return subprocess.CompletedProcess(words, status, *printed)


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def wait_for(condition, seconds=20):
    # There, what is awaited often has to start Python first, and under Wine that is slow.
    deadline = time.monotonic() + seconds * (6 if platforms.IS_WINDOWS else 1)
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return found
