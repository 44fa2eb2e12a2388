"""Inputs that break products of this kind, followed from the decorator to the disk."""

import contextlib
import importlib.util
import json
import math
import shutil
import sqlite3
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import pydantic
import pytest
from support import cli

from wal_gateway import Denied, LogUnavailable, OutcomeUnknown

ELSEWHERE = '''
from __future__ import annotations

import enum

import pydantic


class Speed(enum.Enum):
    slow = "slow"
    fast = "fast"


class Parcel(pydantic.BaseModel):
    grams: int


def ship(parcel: Parcel, speed: Speed = Speed.slow) -> str:
    """Ship a parcel."""
    return speed.value
'''
PAYER = """
from wal_gateway import Gateway, GatewayError

@Gateway("wal", "policy.yaml").tool(key="{order}")
def pay(order):
    with open("ledger", "a") as ledger:
        print(f'"{order}"', file=ledger)
    return "paid"

for order in "ABB":
    try:
        print(order, pay(order))
    except GatewayError as error:
        print(order, type(error).__name__, getattr(error, "result", None))
"""


@pytest.mark.parametrize("reply", ["504", "silence"])
def test_a_payment_whose_reply_is_lost_over_http_is_not_repeated(site, reply):
    class Bank(BaseHTTPRequestHandler):
        def do_POST(self):
            site.ledger.add(self.path)
            if reply == "504":
                self.send_error(504)
            else:
                self.rfile.read(1)

        def log_message(self, *args):
            pass

    gateway = site.gateway()
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with HTTPServer(("127.0.0.1", 0), Bank) as bank:
        serving = threading.Thread(target=bank.handle_request, daemon=True)
        serving.start()

        @gateway.tool(no_effect_on=OSError)
        def pay(order):
            url = f"http://127.0.0.1:{bank.server_port}/{order}"
            client.open(url, b"", timeout=10 if reply == "504" else 0.3)

        with pytest.raises(urllib.error.HTTPError if reply == "504" else TimeoutError):
            pay("A")
        serving.join()
        (action,) = gateway.actions(state="started_unknown")
        with pytest.raises(OutcomeUnknown, match=f"wal-gateway resolve {action.id} --applied"):
            pay("A")
    assert site.ledger.entries == ["/A"]


@pytest.mark.parametrize(
    "args", [{"amount": "500"}, {"amount": None}, {"amount": math.nan}, {}], ids=str
)
def test_an_amount_that_a_deny_cannot_read_is_denied_with_the_rule_and_the_cause(site, args):
    site.policy("rules: [{id: all, allow: '*'}, {id: big, deny: pay, when: args.amount > 100}]")
    execute = site.gateway().executor(lambda name, args: site.ledger.add(args))

    with pytest.raises(Denied, match="could not be evaluated") as denied:
        execute("pay", args)
    assert denied.value.rule == "big"
    assert "500" not in str(denied.value)
    execute("pay", {"amount": 5})
    assert site.ledger.entries == [{"amount": 5}]


@pytest.mark.needs("strace")
@pytest.mark.parametrize(
    ("after_the_start", "answer"), [(0, "LogUnavailable None"), (1, "OutcomeNotRecorded paid")]
)
def test_a_sync_that_fails_is_reported_and_the_next_call_works(site, after_the_start, answer):
    def pay_under_strace(*options):
        watched = ["-e", "trace=fdatasync,openat", "-o", "trace", *options]
        command = ["strace", *watched, sys.executable, "-c", PAYER]
        return subprocess.check_output(command, cwd=site.folder, text=True).splitlines()

    pay_under_strace()
    before_b = (site.folder / "trace").read_text().rpartition('"ledger"')[0]
    failing = before_b.count("fdatasync(") + after_the_start
    shutil.rmtree(site.log)
    site.ledger.path.write_text("")

    answers = pay_under_strace("-e", f"inject=fdatasync:error=EIO:when={failing}")

    assert answers == ["A paid", f"B {answer}", "B paid"]
    assert site.ledger.entries == ["A", "B"]
    cli("verify", "--log", site.log)


@pytest.mark.parametrize("deleted", ["", "log.db", "log.db-wal"])
def test_a_call_is_refused_once_the_live_log_is_deleted(site, deleted):
    pay = site.gateway().tool("pay")(lambda order: site.ledger.add(order))
    pay("A")
    if deleted:
        (site.log / deleted).unlink()
    else:
        shutil.rmtree(site.log)

    for _ in range(2):
        with pytest.raises(LogUnavailable, match="pay did not run"):
            pay("B")
    assert site.ledger.entries == ["A"]
    site.cleanup.close()
    shutil.rmtree(site.log, ignore_errors=True)  # what is left is no log, so it cannot verify


def test_one_changed_byte_of_the_file_is_named_and_left_alone(site):
    with site.gateway() as gateway:
        ping = gateway.tool("ping")(lambda number: None)
        for number in range(20):
            ping(number)
    database = site.log / "log.db"
    with contextlib.closing(sqlite3.connect(database)) as db:
        (third,) = db.execute("SELECT body FROM records WHERE seq = 3").fetchone()
    whole = database.read_bytes()
    damaged = whole.replace(third, third.replace(b"sha256", b"sha257"))
    database.write_bytes(damaged)

    assert "Record 3 " in cli("verify", "--log", site.log, expect=1).stdout
    assert database.read_bytes() == damaged
    database.write_bytes(whole)


def test_odd_arguments_leave_an_export_of_one_line_a_record(site):
    echo = site.gateway().tool("echo", target="{value}")(lambda value: value)
    odd = ["a\u2028b", "a\rb\n", "\0", "\x85", 1e22, -0.0, 2**70, {1: "one"}]
    assert [echo(value) for value in odd] == odd

    export = cli("export", "--log", site.log).stdout
    assert export.isascii()
    assert [json.loads(line) for line in export.splitlines()] == site.records()
    cli("verify", "-", input=export)


def test_a_framework_builds_the_same_schema_from_another_modules_postponed_annotations(
    site, monkeypatch
):
    path = site.folder / "shipping.py"
    path.write_text(ELSEWHERE)
    spec = importlib.util.spec_from_file_location("shipping", path)
    shipping = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "shipping", shipping)
    spec.loader.exec_module(shipping)

    bare = pydantic.TypeAdapter(shipping.ship)
    guarded = pydantic.TypeAdapter(site.gateway().tool(shipping.ship))

    assert guarded.json_schema() == bare.json_schema()
    assert guarded.json_schema()["$defs"].keys() == {"Parcel", "Speed"}
    assert guarded.validate_python({"parcel": {"grams": 5}, "speed": "fast"}) == "fast"
    assert [record["outcome"] for record in site.records("tool.outcome")] == ["succeeded"]
