"""A process that stands for Claude Code or Codex: it runs the real hook with a test's events.

The events and the lines of transcripts have the forms that the real hosts were seen to use.
"""

import contextlib
import json
import re
import subprocess
import sys
import uuid

import psutil
from support import cli, wait_for

from wal_gateway import Gateway
from wal_gateway.hooks.installation import Installation

POLICY = """\
version: 1
default: deny
tools:
  - {tools: web.fetch, effect: read, labels: [untrusted]}
rules:
  - {id: commands, allow: [shell.run, mcp.shop.*, agent.*, web.fetch]}
  - {id: project, allow: files.*, args: {path: {path: ["./**"]}}}
  - id: secrets
    deny: files.*
    args: {path: {path: ["**/.env"]}}
    message: Read .env.example instead.
  - {id: ci, ask: files.write, args: {path: {path: ["./ci/**"]}}}
  - {id: push, ask: shell.run, when: "args.command.startsWith('git push')"}
  - {id: release, ask: mcp.shop.release, approvers: ["ops:*"]}
  - {id: mail, deny: mcp.shop.mail, when: "'untrusted' in run.labels"}
"""
_HOST = """\
import json, subprocess, sys
command = json.loads(sys.stdin.buffer.readline())
for line in sys.stdin.buffer:
    ended = subprocess.run(command, input=line, stdout=subprocess.PIPE, check=True)
    sys.stdout.buffer.write(ended.stdout)
    sys.stdout.buffer.flush()
"""


class Answer(dict):
    @property
    def own(self):
        return self.get("hookSpecificOutput", {})

    @property
    def decision(self):
        return self.own.get("permissionDecision")

    @property
    def reason(self):
        return self.own["permissionDecisionReason"]


class Machine:
    """An installed hook, a project, and the hosts that a test starts there."""

    def __init__(self, folder, host="claude-code", **options):
        self.folder, self.project = folder, folder / "project"
        self.project.mkdir()
        # Longer than any system lets a socket's path be.
        own = folder / ("long-name-" * 8)
        (policy := folder / "policy.yaml").write_text(POLICY)
        options.setdefault("deadline", 60)
        self.installation = Installation(host, own, folder / "log", policy, **options)
        self.installation.save()
        self.installation.create_log()
        self._hosts = []

    def start(self, session=None, cwd=None, source="startup"):
        self._hosts.append(host := Host(self, session or uuid.uuid4().hex, cwd or self.project))
        host.greeting = host.send("SessionStart", source=source) if source else None
        return host

    @property
    def resident(self):
        return psutil.Process(int((self.installation.folder / "address").read_text().split()[1]))

    def kill_resident(self):
        (resident := self.resident).kill()
        wait_for(lambda: has_ended(resident))

    def actions(self, **filters):
        with Gateway(self.installation.log, create=False) as gateway:
            return list(gateway.actions(**filters))

    def run_command_in(self, text):
        """The command that a person was told to run, on this log."""
        words = re.search(r"`wal-gateway .*?((approve|resolve) \d+( --not-applied)?)", text)[1]
        cli(*words.split(), "--log", self.installation.log, cwd=self.folder)

    def close(self):
        for host in self._hosts:
            host.kill()
        self.installation.file.unlink(missing_ok=True)
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError):
            resident = self.resident
            wait_for(lambda: has_ended(resident), 60)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE or not process.is_running()
    except psutil.NoSuchProcess:
        return True


class Host:
    def __init__(self, machine, session, cwd):
        self.machine, self.session, self.cwd = machine, session, cwd
        self.transcript = machine.folder / f"{session}.jsonl"
        self.transcript.touch()
        self.process = subprocess.Popen(
            [sys.executable, "-c", _HOST], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._write(machine.installation.command)

    def _write(self, value):
        self.process.stdin.write(json.dumps(value).encode() + b"\n")
        self.process.stdin.flush()

    def post(self, name, **fields):
        common = {"session_id": self.session, "cwd": str(self.cwd), "permission_mode": "default"}
        common["transcript_path"] = str(self.transcript)
        self._write({**common, "hook_event_name": name, **fields})

    def receive(self):
        return Answer(json.loads(self.process.stdout.readline()))

    def send(self, name, **fields):
        self.post(name, **fields)
        return self.receive()

    def before(self, tool, args, **fields):
        """The answer has the call, for the hooks that follow."""
        call = {"tool_name": tool, "tool_input": args, "tool_use_id": uuid.uuid4().hex, **fields}
        answer = self.send("PreToolUse", **call)
        answer.call, answer.id = call, call["tool_use_id"]
        return answer

    def shell(self, command, **fields):
        return self.before("Bash", {"command": command, "description": uuid.uuid4().hex}, **fields)

    def patch(self, *lines, **fields):
        return self.before("apply_patch", {"command": patch_of(*lines)}, **fields)

    def after(self, began, response="done"):
        return self.send("PostToolUse", **began.call, tool_response=response)

    def ran(self, began):
        assert began.decision is None, began
        self.after(began)

    def batch(self, began, response):
        return self.send("PostToolBatch", tool_calls=[{**began.call, "tool_response": response}])

    def note(self, entry):
        with self.transcript.open("a") as file:
            print(json.dumps(entry), file=file)

    def note_claude_result(self, began, text, **marks):
        result = {"type": "tool_result", "content": text, "is_error": True, "tool_use_id": began.id}
        self.note({"type": "user", "message": {"role": "user", "content": [result]}, **marks})

    def note_codex_result(self, began, text):
        output = {"type": "function_call_output", "call_id": began.id, "output": text}
        self.note({"type": "response_item", "payload": output})

    def kill(self):
        with self.process:
            self.process.kill()


def patch_of(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
