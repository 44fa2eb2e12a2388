"""How long a warm hook takes, against `python -c pass`.

Run `python benchmarks/hooks.py`. It uses the coding starter, and exits with 1 above the target.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import Row, interleave, machine, print_rows, print_samples

from wal_gateway import platforms
from wal_gateway.hooks.installation import Installation
from wal_gateway.hooks.startup import LOCK

STARTER = Path(__file__).resolve().parent.parent / "starters" / "coding-agent.yaml"
ROUNDS = 41
TARGET = 5
BARE = "python -c pass"

_ids = itertools.count()


def timed(command: list[str], given: bytes = b"") -> tuple[list[float], bytes]:
    began = time.perf_counter()
    output = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
    return [time.perf_counter() - began], output


def call(installation: Installation, tool: str, args: dict[str, str]) -> dict[str, list[float]]:
    """The seconds of each of one call's hooks."""
    fields = {"session_id": "benchmark", "cwd": str(installation.project), "tool_name": tool}
    fields |= {"tool_use_id": str(next(_ids)), "tool_response": "A line of output.\n" * 100}
    found = {}
    for name in ("PreToolUse", "PostToolUse"):
        event = json.dumps({"hook_event_name": name, "tool_input": args, **fields})
        found[name], output = timed(installation.command, event.encode())
        if json.loads(output):
            sys.exit(f"The call was not simply allowed: {output.decode()}")
    return found


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (project := folder / "project").mkdir()
        hook = Installation("claude-code", folder / "hook", folder / "log", STARTER, project)
        hook.save()
        hook.create_log()
        line = {"command": "git status && pytest -q 2>&1"}
        write = {"file_path": str(project / "app.py"), "content": "print(1)\n" * 200}
        subjects = {
            BARE: lambda: timed([sys.executable, "-c", "pass"])[0],
            "Before a shell line": lambda: call(hook, "Bash", line)["PreToolUse"],
            "Before a write": lambda: call(hook, "Write", write)["PreToolUse"],
            "After a call": lambda: call(hook, "Bash", line)["PostToolUse"],
        }
        try:
            found = interleave(subjects, ROUNDS)
        finally:
            hook.file.unlink()
            with platforms.Lock(hook.folder / LOCK) as resident:
                resident.acquire(60)
    rows = [
        Row(f"{name}, against `{BARE}`", samples.over(found[BARE]), TARGET)
        for name, samples in found.items()
        if name != BARE
    ]
    print(machine())
    print_samples(found)
    print_rows(rows)
    return any(row.missed for row in rows)


if __name__ == "__main__":
    sys.exit(main())
