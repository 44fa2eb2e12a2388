"""The proxy on Windows, in front of a server that a batch file starts, as `npx.cmd` does."""

import json
import os
import subprocess
import sys

import pytest
from support import ALLOW_ALL, wait_for, write_policy

from wal_gateway import Gateway, platforms
from wal_gateway.platforms.processes import ProcessTree

# It ignores the end of its input, and starts a process of its own.
SERVER = r"""
import json, os, subprocess, sys, time

sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
child = subprocess.Popen(sleeper, stdin=subprocess.DEVNULL)
for line in sys.stdin.buffer:
    asked = json.loads(line)
    result = {"tools": [{"name": "pay"}], "words": sys.argv[1:], "pids": [os.getpid(), child.pid]}
    result["ending"] = line[-2:].decode()
    if asked["params"].get("arguments") != {"hang": True}:
        sys.stdout.buffer.write(b"log \x1a\r\n" * (asked["method"] == "tools/call"))
        sys.stdout.buffer.write(json.dumps({"id": asked["id"], "result": result}).encode() + b"\n")
    else:
        sys.stdout.buffer.write(b"hanging\n")
    sys.stdout.flush()
time.sleep(600)
"""
WORDS = [
    *("-y", "@shop/server", "", "two words", "a&echo>made", "a|b", "^(c)", "!OS!"),
    *('say "hi" & echo>made', '{"a": 1}', "C:\\a b\\", 'a\\"b', "a,b;c=d", "één 日本"),
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    programs = tmp_path / "my programs (x86)"
    programs.mkdir()
    (programs / "server.py").write_text(SERVER)
    (programs / "npx").write_text("#!/bin/sh\n")  # npm installs this beside the batch file
    (programs / "npx.cmd").write_text(f'@"{sys.executable}" "%~dp0server.py" %*\n')
    (tmp_path / "npx.cmd").write_text("@echo>made\n")  # not on PATH, so never run
    write_policy(tmp_path / "policy.yaml", ALLOW_ALL)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


def send(proxy, id, arguments):
    call = {"id": id, "method": "tools/call", "params": {"name": "pay", "arguments": arguments}}
    proxy.stdin.write(json.dumps(call, ensure_ascii=False).encode() + b"\r\n")
    proxy.stdin.flush()


@pytest.mark.parametrize("ending", ["input", "kill"])
def test_words_and_bytes_pass_unchanged_and_no_process_is_left(folder, ending):
    options = ["--name", "bank", "--log", "wal", "--policies", "policy.yaml", "--", "npx", *WORDS]
    command = [sys.executable, "-m", "wal_gateway", "proxy", *options]
    proxy = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        send(proxy, 1, {"to": "日本"})
        assert proxy.stdout.readline() == b"log \x1a\r\n"
        line = proxy.stdout.readline()
        assert line.endswith(b"}\n")
        result = json.loads(line)["result"]
        assert (result["words"], result["ending"]) == (WORDS, "}\n")
        assert all(map(platforms.is_alive, result["pids"]))
        if ending == "input":
            proxy.stdin.close()
            assert proxy.wait(120) == 0
        else:
            send(proxy, 2, {"hang": True})
            assert proxy.stdout.readline() == b"hanging\n"
    finally:
        proxy.kill()
        proxy.wait()
    wait_for(lambda: not any(map(platforms.is_alive, result["pids"])), 60)
    assert not (folder / "made").exists()
    with Gateway(folder / "wal", folder / "policy.yaml") as gateway:
        first, *rest = gateway.actions()
        assert (first.args, first.outcome) == ({"to": "日本"}, "succeeded")
        assert [each.state for each in rest] == ["started_unknown"] * (ending == "kill")


@pytest.mark.parametrize(
    "word", ["a\necho>made", "%OS%", "x" * 8000], ids=["line", "percent", "long"]
)
def test_a_word_that_a_batch_file_cannot_take_is_refused(folder, word):
    with pytest.raises(OSError, match="line break"):
        ProcessTree(["npx", word], cwd=folder)
