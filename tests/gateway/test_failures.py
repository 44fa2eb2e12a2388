"""Real HTTP clients against a server that misbehaves on cue."""

import asyncio
import json
import socket
import subprocess
import threading
import urllib.request
from concurrent.futures.process import BrokenProcessPool
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psycopg
import pytest
import requests
import tenacity

from wal_gateway import NoEffect, never_sent
from wal_gateway.gateway.failures import classify, keeps_idempotency_key, matches, spend


class Misbehaving(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/hang":
            self.rfile.read(1)
        elif self.path != "/drop":
            self.send_error(int(self.path[1:]))

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Misbehaving) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def with_requests(url, timeout):
    with requests.Session() as session:
        session.trust_env = False
        session.get(url, timeout=timeout).raise_for_status()


def with_httpx(url, timeout):
    httpx.get(url, timeout=timeout, trust_env=False, verify=False).raise_for_status()


def with_async_httpx(url, timeout):
    async def get():
        async with httpx.AsyncClient(timeout=timeout, trust_env=False, verify=False) as client:
            (await client.get(url)).raise_for_status()

    asyncio.run(get())


def with_urllib(url, timeout):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=timeout)


def raised_by(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def raised_from(error, cause):
    error.__cause__ = cause
    return error


def raised_during(error, context):
    error.__context__ = context
    return error


CLIENTS = pytest.mark.parametrize("get", [with_requests, with_httpx, with_async_httpx, with_urllib])


@CLIENTS
@pytest.mark.parametrize("path", ["/hang", "/drop", "/408", "/409", "/500", "/504"])
def test_a_request_that_may_have_landed_is_unknown_whatever_the_tool_declares(server, get, path):
    error = raised_by(get, server + path, 0.3 if path == "/hang" else 10)
    assert classify(error) == classify(error, no_effect_on=(Exception,)) == "unknown"
    assert classify(error, errors="no_effect") == "unknown"
    assert classify(raised_from(NoEffect(), error)) == "unknown"
    assert not never_sent(error)


@CLIENTS
def test_a_client_error_is_a_failure(server, get):
    error = raised_by(get, server + "/404", 10)
    assert classify(error) == "failed"
    assert never_sent(error)
    assert not keeps_idempotency_key(error)
    assert keeps_idempotency_key(raised_by(get, server + "/429", 10))


@CLIENTS
def test_a_failure_to_connect_sent_nothing(get):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        error = raised_by(get, f"http://127.0.0.1:{not_listening.getsockname()[1]}/", 10)
    assert classify(error) == "failed"
    assert classify(error, no_effect_on=(Exception,), unknown_on=(Exception,)) == "not_applied"
    assert classify(raised_from(NoEffect(), error)) == "not_applied"
    assert never_sent(error)
    assert keeps_idempotency_key(error)


@CLIENTS
def test_a_connection_that_timed_out_before_it_opened_sent_nothing(get):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        address = full.getsockname()
        with socket.create_connection(address):
            error = raised_by(get, f"http://127.0.0.1:{address[1]}/", 0.1)
    # urllib raises the same error for a timeout while it sends.
    assert never_sent(error) == (get is not with_urllib)
    assert classify(error) == ("unknown" if get is with_urllib else "failed")


def test_a_refused_second_try_does_not_excuse_a_first_that_timed_out():
    error = ConnectionRefusedError()
    error.__context__ = TimeoutError()
    assert classify(error, no_effect_on=(ConnectionRefusedError,)) == "unknown"


def test_doubt_anywhere_in_a_chain_or_group_counts():
    wrapped = ValueError()
    wrapped.__cause__ = ExceptionGroup("", [KeyError(), ConnectionResetError()])
    assert classify(wrapped) == "unknown"
    assert classify(ExceptionGroup("", [KeyError()])) == "failed"
    assert classify(KeyboardInterrupt()) == "unknown"


def test_a_timeout_that_the_tools_caller_is_handling_is_not_the_tools():
    try:
        raise TimeoutError
    except TimeoutError:
        assert classify(raised_by(int, "x")) == "failed"


def test_no_effect_counts_as_a_cause_but_not_as_a_context_or_one_of_a_group():
    assert classify(NoEffect()) == "not_applied"
    assert classify(raised_from(KeyError(), raised_from(ValueError(), NoEffect()))) == "not_applied"
    assert classify(raised_during(ValueError(), NoEffect())) == "failed"
    assert classify(ExceptionGroup("", [NoEffect()])) == "failed"
    assert classify(raised_during(NoEffect(), TimeoutError())) == "unknown"


def test_no_effect_speaks_for_one_call():
    inner = raised_from(ValueError(), NoEffect())
    spend(inner)
    assert classify(inner) == classify(raised_from(KeyError(), inner)) == "failed"
    assert classify(raised_from(NoEffect(), inner)) == "not_applied"


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ({"errors": "no_effect"}, "not_applied"),
        ({"errors": "unknown"}, "unknown"),
        ({"errors": "unknown", "no_effect_on": (KeyError,)}, "not_applied"),
        ({"errors": "no_effect", "unknown_on": (KeyError,)}, "unknown"),
        ({"no_effect_on": (KeyError,), "unknown_on": (LookupError,)}, "unknown"),
        ({"no_effect_on": (lambda error: error.args == ("card",),)}, "not_applied"),
        ({"no_effect_on": (lambda error: error.args == ("bank",),)}, "failed"),
    ],
)
def test_which_declaration_wins(options, outcome):
    assert classify(KeyError("card"), **options) == outcome


async def async_predicate(error):
    return True


@pytest.mark.parametrize("predicate", [lambda error: error.status == 400, async_predicate])
def test_a_faulty_predicate_matches_nothing_and_is_logged_once(predicate, caplog):
    assert not matches(KeyError("hunter2"), (predicate,))
    assert matches(KeyError("hunter2"), (predicate, KeyError))
    assert len(caplog.records) == 1
    assert "hunter2" not in caplog.text


def test_a_killed_child_and_an_unreadable_reply_are_doubtful():
    killed = raised_by(subprocess.check_call, ["sh", "-c", "kill -KILL $$"])
    for error in (killed, BrokenProcessPool(), raised_by(json.loads, "<html>")):
        assert classify(error, no_effect_on=(Exception,)) == "unknown"
    assert classify(raised_by(subprocess.check_call, ["false"])) == "failed"


@pytest.mark.parametrize("name", ["ConnectError", "ConnectTimeout", "ConnectionRefusedError"])
def test_a_name_from_an_unknown_library_raises_doubt_and_never_clears_it(name):
    error = raised_from(type(name, (Exception,), {})(), ConnectionRefusedError())
    assert classify(error, no_effect_on=(Exception,)) == "unknown"
    assert not never_sent(error)


def test_a_database_error_is_doubtful_unless_its_sqlstate_names_another_cause():
    assert classify(psycopg.OperationalError()) == "unknown"
    assert classify(psycopg.errors.AdminShutdown()) == "unknown"
    assert classify(psycopg.errors.DeadlockDetected()) == "failed"


def test_an_error_that_cannot_be_read_is_doubtful():
    class Unreadable(Exception):
        response = property(lambda self: 1 / 0)

    assert classify(Unreadable(), errors="no_effect") == "unknown"
    assert not never_sent(raised_from(Unreadable(), ConnectionRefusedError()))
    assert not keeps_idempotency_key(Unreadable())


def test_never_sent_follows_causes_but_not_an_error_that_was_merely_being_handled(server):
    refusal = raised_by(with_httpx, server + "/404", 10)
    assert never_sent(raised_from(ValueError(), refusal))
    assert not never_sent(raised_during(ValueError(), refusal))
    assert not never_sent(raised_during(ValueError(), ConnectionRefusedError()))


def test_never_sent_is_false_beneath_a_retry_decorator(server):
    retrying = tenacity.retry(stop=tenacity.stop_after_attempt(2), reraise=True)
    assert not never_sent(raised_by(retrying(with_httpx), server + "/404", 10))


def test_an_installed_package_may_have_retried_unless_the_tool_is_in_it(server):
    def installed(package):
        module = {"__name__": package}
        source = "def call(function, *args): function(*args)"
        exec(compile(source, f"/venv/site-packages/{package}.py", "exec"), module)
        return module["call"]

    request = (with_httpx, server + "/404", 10)
    assert not never_sent(raised_by(installed("some_sdk"), *request))
    error = raised_by(installed("shop"), *request)
    error.__traceback__ = error.__traceback__.tb_next  # as if the gateway had caught it
    assert never_sent(error)
