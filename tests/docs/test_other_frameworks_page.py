"""Each recipe runs with its real framework, whose client talks to a scripted server."""

import contextlib
import importlib
import json
import os
import re
import sys
import threading
import types
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import pytest
from docs.pages import BLOCK, page

KEY = "made-up"
FRAMEWORKS = ["crewai", "strands", "smolagents"]
recipes = pytest.mark.parametrize(
    "recipe",
    [
        *(pytest.param(each, marks=pytest.mark.frameworks) for each in FRAMEWORKS),
        "openai",
        "anthropic",
    ],
)


class Provider(BaseHTTPRequestHandler):
    """A step is a refund's arguments, a reply's text, an HTTP status, or a function to run."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        steps = self.server.steps
        self.server.heard.append(json.dumps(request["messages"][1:]))
        while steps and callable(steps[0]):
            steps.pop(0)()
        step = steps.pop(0) if steps else None
        if isinstance(step, int):
            return self.send({"error": {"message": "Busy"}}, step)
        args = {"order_id": step[0], "amount": step[1]} if isinstance(step, tuple) else None
        args = step if isinstance(step, dict) else args
        if self.path.endswith("/messages"):
            return self.send(self.anthropic(args))
        return self.openai(request, args, step)

    def anthropic(self, args):
        call = {"type": "tool_use", "id": uuid.uuid4().hex, "name": "refund", "input": args}
        content = [call if args else {"type": "text", "text": "Done."}]
        return {"type": "message", "role": "assistant", "content": content}

    def openai(self, request, args, step):
        message = {"role": "assistant", "content": step or "Done."}
        if "tools" not in request and not isinstance(step, str):
            code = f"print(refund(**{args}))" if args else "final_answer('Done.')"
            message["content"] = f"<code>{code}</code>"
        elif args:
            function = {"name": "refund", "arguments": json.dumps(args)}
            call = {"index": 0, "id": uuid.uuid4().hex, "type": "function", "function": function}
            message |= {"content": None, "tool_calls": [call]}
        reason = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": message, "delta": message, "finish_reason": reason}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        reply = {"id": "c", "created": 0, "model": "m", "choices": [choice], "usage": usage}
        self.send(reply, is_stream=request.get("stream"))

    def send(self, body, status=200, is_stream=False):
        text = f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n" if is_stream else json.dumps(body)
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def model_for(recipe, url):
    """What the recipe's `answer` takes before the ticket."""
    package = pytest.importorskip(recipe)
    if recipe == "crewai":
        return [package.LLM(model="openai/gpt-4o", base_url=url, api_key=KEY)]
    if recipe == "strands":
        model = importlib.import_module("strands.models.openai").OpenAIModel
        return [model(client_args={"base_url": url, "api_key": KEY}, model_id="m")]
    if recipe == "smolagents":
        return [package.OpenAIModel("m", api_base=url, api_key=KEY)]
    client = package.OpenAI if recipe == "openai" else package.Anthropic
    return [client(base_url=url, api_key=KEY), "m"]


class Shop:
    def __init__(self, server):
        self.server, self.refunds, self.fails = server, [], False
        self.url = f"http://127.0.0.1:{server.server_port}/v1"

    def refund(self, order_id, amount):
        self.refunds.append(order_id)
        if self.fails:
            raise ConnectionResetError("The bank hung up.")
        return f"Refunded {amount} on {order_id}."

    @property
    def gateway(self):
        return importlib.import_module("shop").gateway

    def play(self, recipe, *steps, model=None):
        """All that the model had heard by its last request."""
        self.server.steps = list(steps)
        model = model or model_for(recipe, self.url)
        module = importlib.import_module(f"with_{recipe}")
        assert module.answer(*model, "ticket-42", "Refund my orders.").strip() == "Done."
        return self.server.heard[-1]


@pytest.fixture
def shop(tmp_path, monkeypatch):
    names = ["payments"]
    for _, _, text in BLOCK.findall(page("integrations/other-frameworks.md")):
        file = tmp_path / re.match(r"# (\S+)\n", text)[1]
        file.write_text(text)
        names += [file.stem] if file.suffix == ".py" else []
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    offline = {
        "HOME": str(tmp_path),
        "CREWAI_STORAGE_DIR": str(tmp_path / "crewai"),
        "CREWAI_TRACING_ENABLED": "false",
        **dict.fromkeys(("CREWAI_DISABLE_TELEMETRY", "CREWAI_DISABLE_TRACKING"), "true"),
        **dict.fromkeys(("CREWAI_DISABLE_VERSION_CHECK", "CREWAI_TESTING"), "true"),
        **dict.fromkeys(("OTEL_SDK_DISABLED", "AWS_EC2_METADATA_DISABLED"), "true"),
        **dict.fromkeys(("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"), "1"),
    }
    with (
        mock.patch.dict(os.environ, offline, clear=True),
        ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server,
    ):
        server.heard = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        shop = Shop(server)
        sys.modules["payments"] = types.SimpleNamespace(refund=shop.refund)
        yield shop
        server.shutdown()
        shop.gateway.close()
    for name in names:
        sys.modules.pop(name, None)


@recipes
def test_a_call_runs_in_the_tickets_run_and_the_model_hears_a_denial(shop, recipe):
    heard = shop.play(recipe, ("A-1", 20), ("A-3", 5000))
    assert shop.refunds == ["A-1"] and "Refunded 20 on A-1." in heard and "denied" in heard
    actions = [(each.run_id, each.outcome) for each in shop.gateway.actions()]
    assert actions == [("ticket-42", "succeeded"), ("ticket-42", None)]


@pytest.mark.parametrize("recipe", ["openai", "anthropic"])
def test_a_loops_model_can_correct_its_arguments(shop, recipe):
    wrong = [{"order_id": "A-1", "amount": 20, "note": "Sorry"}, {"order_id": "A-1"}]
    heard = shop.play(recipe, *wrong, ("A-1", "5000"), ("A-1", 20))
    assert "takes only order_id, amount" in heard and "needs amount" in heard
    assert shop.refunds == ["A-1"] and "denied" in heard and "approval" not in heard


def test_arguments_that_are_cut_short_do_not_end_the_openai_loop(shop):
    function = types.SimpleNamespace(name="refund", arguments='{"order_id": "A-1", "amo')
    call = types.SimpleNamespace(function=function)
    assert "not valid JSON" in importlib.import_module("with_openai").result_of(call)


def approving(shop):
    return [("A-2", 500), lambda: shop.gateway.approve(shop.gateway.actions()[0].id), ("A-2", 500)]


@recipes
def test_no_cache_keeps_an_approved_call_from_running(shop, recipe):
    heard = shop.play(recipe, *approving(shop))
    assert shop.refunds == ["A-2"] and "Refunded 500 on A-2." in heard
    assert "Once a person has approved it" in heard and "wal-gateway" not in heard


@recipes
def test_neither_the_clients_retry_nor_the_models_repeats_a_refund(shop, recipe):
    heard = shop.play(recipe, ("A-1", 20), 503, ("A-1", 20))
    assert shop.refunds == ["A-1"] and heard.count("Refunded 20 on A-1.") >= 2


@recipes
def test_a_refund_that_may_have_been_made_is_not_made_again(shop, recipe):
    shop.fails = True
    with contextlib.suppress(ConnectionResetError):
        shop.play(recipe, ("A-1", 20))
    assert "may or may not have taken effect" in shop.play(recipe, ("A-1", 20))
    assert shop.refunds == ["A-1"]


@pytest.mark.frameworks
@pytest.mark.parametrize("cache", [False, True])
def test_in_a_crew_that_caches_the_agents_own_setting_decides(shop, tmp_path, cache):
    recipe = tmp_path / "with_crewai.py"
    text = recipe.read_text().replace("cache=False", f"cache={cache}")
    recipe.write_text(text.replace("Crew(", "Crew(cache=True, "))
    shop.play("crewai", *approving(shop))
    assert shop.refunds == ([] if cache else ["A-2"])


@pytest.mark.frameworks
def test_crewais_own_retry_is_held(shop, monkeypatch):
    """It retries for a model that has no function calling."""
    shop.fails, [model] = True, model_for("crewai", shop.url)
    monkeypatch.setattr(type(model), "supports_function_calling", lambda self: False)
    action = 'Thought: Go.\nAction: refund\nAction Input: {"order_id": "A-1", "amount": 20}'
    heard = shop.play("crewai", action, "Thought: Stop.\nFinal Answer: Done.", model=[model])
    assert shop.refunds == ["A-1"] and "may or may not have taken effect" in heard


@pytest.mark.frameworks
def test_a_strands_hooks_retry_is_held(shop):
    strands = pytest.importorskip("strands")
    shop.fails, shop.server.steps = True, [("A-1", 20)]
    tool = strands.tool(importlib.import_module("shop").refund)
    agent = strands.Agent(model=model_for("strands", shop.url)[0], tools=[tool])

    def retry(event):
        event.retry = event.result["status"] == "error"

    agent.hooks.add_callback(strands.hooks.AfterToolCallEvent, retry)
    with shop.gateway.run():
        agent("Refund my order.")
    assert shop.refunds == ["A-1"] and "may or may not have taken effect" in shop.server.heard[-1]


@pytest.mark.frameworks
def test_code_stops_at_a_refusal_and_code_that_is_sent_again_repeats_nothing(shop):
    code = "<code>refund('A-1', 20); refund('A-2', {}); refund('A-3', 20)</code>"
    shop.play("smolagents", code.format(5000), lambda: shop.refunds.append("-"), code.format(50))
    assert shop.refunds == ["A-1", "-", "A-2", "A-3"]


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore:Function 'look' has decorators")
def test_code_agents_with_the_decorator_alone_are_each_in_their_own_run(site):
    smolagents, gateway = pytest.importorskip("smolagents"), site.gateway()
    together = threading.Barrier(2, timeout=60)

    @smolagents.tool
    @gateway.tool
    def look(name: str) -> str:
        """Look a customer up.

        Args:
            name: Whom to look for.
        """
        together.wait()
        return name

    class Model(smolagents.Model):
        def generate(self, messages, **_):
            return smolagents.ChatMessage(
                "assistant", f"<code>final_answer({self.model_id})</code>"
            )

    def serve(name):
        with gateway.run(name):
            smolagents.CodeAgent([look], Model(model_id=f"look({name!r})"), max_steps=1).run("Go.")

    threads = [threading.Thread(target=serve, args=[name]) for name in ("ann", "bo")]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert sorted((each.run_id, each.result) for each in gateway.actions()) == [
        ("ann", "ann"),
        ("bo", "bo"),
    ]
