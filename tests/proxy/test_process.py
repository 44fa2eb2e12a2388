"""Starting, ending and being killed."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import cli, wait_for

# Ignores the end of its input and SIGTERM, and so does the process that it starts.
STUBBORN = ["--", "sh", "-c", "trap '' TERM; sleep 100 & echo $$ $!; wait"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_server_that_dies_in_a_call_leaves_it_unknown_and_gives_its_status(place):
    proxy = place.start()
    result = proxy.call("charge", script={"exit": 7})
    [action] = place.actions()
    text = result["content"][0]["text"]
    assert result["isError"] and f"(action {action.id})" in text and "wal-gateway" not in text
    assert action.state == "started_unknown"
    assert proxy.process.wait(30) == 7


def test_a_killed_proxy_is_recovered_from_and_the_write_is_not_repeated(place, capfd):
    proxy = place.start()
    proxy.call("charge", {"amount": 1})
    wait_for(lambda: place.site.records("run.left")[1:])
    proxy.begin("charge", {"amount": 2}, {"hang": True})
    wait_for(lambda: len(place.calls()) == 2)
    proxy.process.kill()
    proxy.process.wait()
    again = place.start()
    assert again.refusal("charge", {"amount": 2}) == "OutcomeUnknown"
    assert again.refusal("charge", {"amount": 1}) is None  # its answer had been delivered
    assert len(place.calls()) == 3
    assert "1 started with an unknown outcome" in capfd.readouterr().err


def test_calls_in_flight_are_answered_after_the_input_ends(place):
    proxy = place.start()
    id = proxy.begin("charge")
    assert proxy.finish() == 0
    assert proxy.read()["id"] == id
    assert proxy.line() == b""
    assert place.outcomes() == ["succeeded"]


@pytest.mark.parametrize("named", [[], ["--run", "ticket-42"]])
def test_a_write_whose_client_had_gone_is_held_and_quoted_only_in_its_run(place, named):
    command = place.command(*named, *place.scripted)
    reading, writing = os.pipe()
    os.close(reading)
    line = b'{"id":1,"method":"tools/call","params":{"name":"charge"}}\n'
    subprocess.run(command, input=line, stdout=writing, cwd=place.folder, check=True)
    os.close(writing)
    again = place.start(*named)
    held = again.call("charge")
    assert held["_meta"]["wal-gateway/error"] == "AlreadyDone"
    assert ("Its result was: done" in held["content"][0]["text"]) == bool(named)
    assert len(place.calls()) == 1
    assert again.refusal("charge") is None  # the model was told, and asks again


@pytest.mark.parametrize("ending", ["input", signal.SIGTERM, signal.SIGKILL])
def test_no_process_is_left_behind(place, ending):
    proxy = place.start(server=STUBBORN)
    pids = proxy.line().decode().split()
    assert all(map(is_running, pids))
    if ending == "input":
        proxy.process.stdin.close()
    else:
        proxy.process.send_signal(ending)
    assert proxy.process.wait(30) == (-ending if ending == signal.SIGKILL else 0)
    wait_for(lambda: not any(map(is_running, pids)))


def test_a_server_killed_by_a_signal_gives_the_shells_status(place):
    assert place.start(server=["sh", "-c", "kill -KILL $$"]).process.wait(30) == 137


def test_the_server_gets_the_environment_without_the_gateways_settings(place, monkeypatch):
    monkeypatch.setenv("BANK_REGION", "eu")
    monkeypatch.setenv("WAL_GATEWAY_LOG", "elsewhere")
    proxy = place.start(server=["sh", "-c", "echo $BANK_REGION $WAL_GATEWAY_LOG"])
    assert proxy.line() == b"eu\n"


def test_no_call_runs_if_the_tools_cannot_be_listed(place):
    proxy = place.start(server=["sh", "-c", "read line; echo $line > received"])
    assert "tools/list failed" in proxy.call("charge")["content"][0]["text"]
    assert place.calls() == place.actions() == []


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ([], "Name one server"),
        (["--url", "http://127.0.0.1/", "--", "true"], "Name one server"),
        (["--url", "ftp://127.0.0.1/"], "such as https://"),
        (["--url", "http://127.0.0.1/", "--header", "A: $WAL_GATEWAY_NONE"], "WAL_GATEWAY_NONE"),
        (["--url", "http://127.0.0.1/", "--header", "Mcp-Name: x"], "sets itself"),
        (["--name", "a.b", "true"], "--name takes"),
        (["--root", "missing", "true"], "not a folder"),
        (["--policies", "missing", "touch", "started"], "missing"),
        (["--", "./missing"], "could not be started"),
    ],
)
def test_a_mistake_at_start_up_is_named_on_standard_error(place, options, why):
    done = cli(*place.command(*options)[3:], cwd=place.folder, expect=2, input="")
    assert why in done.stderr and done.stdout == ""
    assert not (place.folder / "started").exists()
