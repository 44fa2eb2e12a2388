"""The real Claude Code and Codex from npm, each with a scripted model on loopback.

A host gets a made-up key and a home folder of its own. Its proxy is the scripted server, which
refuses to forward anything, so no request leaves the machine.
"""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import uuid
from pathlib import Path

import pytest
from integrations.loops import Heard, Model
from integrations.loops.claude import Handler, Provider

PROMPT = "Do the next task."


def npm_program(pattern):
    folder = Path(os.environ.get("WAL_GATEWAY_TEST_NPM", "missing"), "node_modules")
    for found in folder.glob(pattern):
        return found
    give_up = pytest.fail if os.environ.get("WAL_GATEWAY_TEST_REQUIRE") == "1" else pytest.skip
    return give_up(f"WAL_GATEWAY_TEST_NPM must name a folder where npm has installed {pattern}.")


class ResponsesHandler(Handler):
    def do_POST(self):
        if self.path != "/v1/responses":
            super().do_POST()
            return
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = {"id": f"resp_{uuid.uuid4().hex}"}
        events = [
            {"type": "response.created", "response": response},
            *(
                {"type": "response.output_item.done", "item": item}
                for item in self.server.reply(request)
            ),
            {"type": "response.completed", "response": response},
        ]
        body = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
        self._send(200, body, "text/event-stream")


class ResponsesProvider(Provider):
    """OpenAI's Responses API in place of the Messages API."""

    def __init__(self, functions=()):
        super().__init__(functions)
        self.RequestHandlerClass = ResponsesHandler

    def reply(self, request):
        self.requests.append(request)
        results = [
            {"type": "tool_result", "tool_use_id": item["call_id"], "content": item["output"]}
            for item in request["input"]
            if item.get("type", "").endswith("_call_output")
        ]
        calls = self.main.next_calls({"messages": [{"content": results}]})
        done = [{"type": "output_text", "text": "Done."}]
        return [self._item(*call) for call in calls] or [
            {"type": "message", "role": "assistant", "content": done}
        ]

    @staticmethod
    def _item(id, name, arguments):
        if isinstance(arguments, str):
            return {"type": "custom_tool_call", "call_id": id, "name": name, "input": arguments}
        namespace, _, name = name.rpartition(".")
        call = {"call_id": id, "name": name, "arguments": json.dumps(arguments)}
        return {"type": "function_call", **call, **({"namespace": namespace} if namespace else {})}


class Host:
    """A user's machine, with a project and a home folder, on which the host can be started."""

    def __init__(self, folder, functions=()):
        self.folder, self.home, self.project = folder, folder / "home", folder / "project"
        self.home.mkdir(exist_ok=True)
        (self.project / ".git").mkdir(parents=True, exist_ok=True)
        self.program = npm_program(self.pattern)
        self.provider = self.provider_class(functions)
        self.environment = {
            "PATH": f"{self.program.parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.home),
            "SHELL": "/bin/bash",
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), self.provider.url),
            "NO_PROXY": "127.0.0.1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self):
        self.provider.__enter__()
        return self

    def __exit__(self, *_):
        self.provider.__exit__()

    @contextlib.contextmanager
    def started(self, **options):
        """One process of the host. Starting it is the costly part, so give it several turns."""
        with (self.folder / "host.stderr").open("a") as errors:
            process = subprocess.Popen(
                self.command(**options),
                cwd=options.get("cwd", self.project),
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
        with process:
            session = self.session_class(self, process)
            try:
                session.open(**options)
                yield session
                process.stdin.close()
                process.stdout.read()
                process.wait(60)
            finally:
                session.kill()


class Session:
    """What a user's editor does: it sends prompts, and shows the host's questions."""

    def __init__(self, host, process):
        self.host, self.process = host, process
        self.messages, self.questions = [], []

    def send(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def receive(self):
        line = self.process.stdout.readline()
        assert line, (self.host.folder / "host.stderr").read_text()
        self.messages.append(json.loads(line))
        return self.messages[-1]

    def begin(self, *calls):
        self.host.provider.play(Model(*calls))
        self.prompt()

    def turn(self, *calls, answer=True) -> list[Heard]:
        """What the model heard of its calls. `answer` is the user's, to each question."""
        self.begin(*calls)
        return self.finish(answer)

    def finish(self, answer=True):
        while not self.handle(self.receive(), answer):
            pass
        return self.host.provider.main.heard

    @property
    def shown(self):
        """All that the host gave the user's editor."""
        return json.dumps(self.messages)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class ClaudeSession(Session):
    def open(self, **_):
        self.id = None

    def prompt(self):
        self.send({"type": "user", "message": {"role": "user", "content": PROMPT}})
        while self.id is None:
            self.id = self.receive().get("session_id")

    def interrupt(self):
        request = {"request_id": uuid.uuid4().hex, "request": {"subtype": "interrupt"}}
        self.send({"type": "control_request", **request})

    def handle(self, message, answer):
        if message["type"] == "control_request":
            self.questions.append(message["request"])
            yes = {"behavior": "allow", "updatedInput": message["request"]["input"]}
            reply = {"subtype": "success", "request_id": message["request_id"]}
            reply["response"] = yes if answer else {"behavior": "deny", "message": "No."}
            self.send({"type": "control_response", "response": reply})
        return message["type"] == "result"


class ClaudeCode(Host):
    name, pattern = "claude-code", "@anthropic-ai/claude-code-*/claude"
    provider_class, session_class = Provider, ClaudeSession

    def __init__(self, folder, functions=()):
        super().__init__(folder, functions)
        self.environment = self.provider.environment(folder) | self.environment
        del self.environment["CLAUDE_CONFIG_DIR"]

    def command(self, allowed="Bash,Write,Edit,Read", resume=None, arguments=(), **_):
        servers = {"mcpServers": {"shop": {"type": "http", "url": f"{self.provider.url}/mcp"}}}
        return [
            self.program,
            *("--print", "--verbose", "--permission-prompt-tool", "stdio"),
            *("--input-format", "stream-json", "--output-format", "stream-json"),
            *("--permission-mode", "default"),
            *(("--allowedTools", allowed) if allowed else ()),
            *(("--mcp-config", json.dumps(servers)) if self.provider.functions else ()),
            *(("--resume", resume) if resume else ()),
            *arguments,
        ]

    def shell(self, line):
        return "Bash", {"command": line}

    def write(self, path, text):
        return "Write", {"file_path": str(self.project / path), "content": text}

    def read(self, path):
        return "Read", {"file_path": str(self.project / path)}


class CodexSession(Session):
    def request(self, method, **params):
        id = next(self._ids)
        self.send({"id": id, "method": method, "params": params})
        while (message := self.receive()).get("id") != id or "method" in message:
            pass
        assert "result" in message, message
        return message["result"]

    def open(self, resume=None, approval="never", trust=True, cwd=None, **_):
        self._ids, self._cwd = itertools.count(1000), str(cwd or self.host.project)
        self.request("initialize", clientInfo={"name": "tests", "version": "1"})
        self.send({"method": "initialized"})
        if trust:
            self.trust_hooks()
        options = {"cwd": self._cwd, "approvalPolicy": approval, "sandbox": "danger-full-access"}
        if resume:
            self.id = self.request("thread/resume", threadId=resume, **options)["thread"]["id"]
        else:
            self.id = self.request("thread/start", **options)["thread"]["id"]

    def hooks(self):
        return self.request("hooks/list", cwds=[self._cwd])["data"][0]["hooks"]

    def trust_hooks(self):
        """What `/hooks` does when the user trusts them."""
        state = {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in self.hooks()}
        edit = {"keyPath": "hooks.state", "value": state, "mergeStrategy": "upsert"}
        self.request("config/batchWrite", edits=[edit], reloadUserConfig=True)

    def prompt(self):
        said = [{"type": "text", "text": PROMPT}]
        self._turn = self.request("turn/start", threadId=self.id, input=said)["turn"]["id"]

    def interrupt(self):
        turn = {"threadId": self.id, "turnId": self._turn}
        self.send({"id": next(self._ids), "method": "turn/interrupt", "params": turn})

    def handle(self, message, answer):
        if "id" in message and "method" in message:
            self.questions.append(message["params"])
            word = "accept" if answer else "decline"
            self.send({"id": message["id"], "result": {"decision": word, "action": word}})
        return message.get("method") == "turn/completed"


class Codex(Host):
    name, pattern = "codex", "@openai/codex-*/vendor/*/bin/codex"
    provider_class, session_class = ResponsesProvider, CodexSession
    SETTINGS = """\
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"

[features]
apps = false
plugins = false
shell_snapshot = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0

[projects.{project}]
trust_level = "trusted"
"""

    def __init__(self, folder, functions=()):
        super().__init__(folder, functions)
        self.environment["OPENAI_API_KEY"] = "made-up"
        self.config = self.home / ".codex" / "config.toml"
        self.config.parent.mkdir(exist_ok=True)
        settings = self.SETTINGS.format(
            url=self.provider.url, project=json.dumps(str(self.project))
        )
        if functions:
            settings += f'\n[mcp_servers.shop]\nurl = "{self.provider.url}/mcp"\n'
        self.config.write_text(settings)

    def command(self, **_):
        return [self.program, "app-server"]

    def shell(self, line):
        return "exec_command", {"cmd": line, "login": False, "yield_time_ms": 30_000}

    def write(self, path, text):
        added = "".join(f"+{line}\n" for line in text.splitlines())
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch\n"

    def read(self, path):
        return self.shell(f"cat {path}")
