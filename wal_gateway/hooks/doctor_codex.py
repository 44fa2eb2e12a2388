"""Why Codex would not run the hooks that its settings hold. Its app server lists those it would."""

import contextlib
import json
import queue
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wal_gateway.hooks.installation import Installation
from wal_gateway.hooks.settings import is_ours

_SECONDS = 60
# Codex hashes the fields that it knows, so these two hash alike in one that lacks `onFailure`.
# They are only listed, and never run.
_PAIR = "{type='command',command='x'},{type='command',command='x',onFailure='block'}"
_OPTIONS = ("-c", f"hooks.PreToolUse=[{{hooks=[{_PAIR}]}}]", "-c", "features.plugins=false")


def program_problems(program: str, installation: Installation, path: Path) -> Iterator[str]:
    try:
        listing = _list_hooks(program)
    except (OSError, ValueError, LookupError, queue.Empty) as error:
        yield (
            f"{program} did not list its hooks: {str(error) or 'it gave no answer'}. Check that "
            "it starts, and that it is up to date."
        )
        return
    pair = [hook["currentHash"] for hook in listing["hooks"] if hook["source"] == "sessionFlags"]
    ours = [
        hook
        for hook in listing["hooks"]
        if is_ours(hook) and Path(hook["sourcePath"]).resolve() == path.resolve()
    ]
    complaints = [*listing["warnings"], *(error["message"] for error in listing["errors"])]
    if not pair:
        yield (
            "Codex runs none of your hooks. Take `hooks = false` out of `[features]` in its "
            "config.toml, or ask your administrator whether only managed hooks are allowed. "
            + " ".join(complaints)
        ).strip()
    elif not ours:
        about_it = " ".join(each for each in complaints if path.name in each)
        untrusted = "Start Codex in the project's folder, and say that you trust the folder."
        yield f"Codex does not load {path}. {about_it or untrusted}"
    elif any(hook["trustStatus"] not in ("trusted", "managed") for hook in ours):
        yield "Codex skips the hooks until you trust them. Start it, type /hooks, and trust them."
    elif not all(hook["enabled"] for hook in ours):
        yield "Some of the hooks are turned off in Codex. Start it, type /hooks, and turn them on."
    if len(set(pair)) == 1:
        yield "This Codex runs a tool when its hook cannot start or is late. Update it."


def _list_hooks(program: str) -> Any:
    pipe = subprocess.PIPE
    server = subprocess.Popen(
        [program, *_OPTIONS, "app-server"], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
    )
    requests, replies = server.stdin, server.stdout
    assert requests and replies
    lines: queue.Queue[bytes] = queue.Queue()

    def read() -> None:
        with replies:
            for line in replies:
                lines.put(line)
        lines.put(b"")

    def ask(method: str, **params: object) -> Any:
        requests.write(json.dumps({"id": method, "method": method, "params": params}).encode())
        requests.write(b"\n")
        requests.flush()
        while line := lines.get(timeout=_SECONDS):
            if (reply := json.loads(line)).get("id") == method:
                if "error" in reply:
                    raise ValueError(reply["error"]["message"])
                return reply["result"]
        raise ValueError("it ended at once")

    threading.Thread(target=read, daemon=True).start()
    try:
        ask("initialize", clientInfo={"name": "wal-gateway", "version": "1"})
        return ask("hooks/list", cwds=[str(Path.cwd())])["data"][0]
    finally:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            requests.close()
            server.wait(5)
        server.kill()
        server.wait()
