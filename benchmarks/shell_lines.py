"""What the coding starter decides for a file of shell lines. No line is ever run.

    python benchmarks/shell_lines.py lines.jsonl --was-in /testbed

A `.jsonl` file has one JSON string a line, and any other file one shell line a line. The lines are
decided in a small scratch project that has a `.env`, or in the folder that `--project` names.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from wal_gateway.policy import load_policy
from wal_gateway.policy_tools.simulate import MemoryHistory, make_call

STARTER = Path(__file__).parents[1] / "starters" / "coding-agent.yaml"
FILES = {".git/HEAD": "", ".gitignore": ".env\n", ".env": "", "README.md": "", "src/a.py": ""}


def lines_in(file: Path) -> list[str]:
    lines = [line for line in file.read_text(encoding="utf-8-sig").split("\n") if line.strip()]
    return [json.loads(line) for line in lines] if file.suffix == ".jsonl" else lines


def scratch_project(folder: Path) -> Path:
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def measure(lines: list[str], project: Path, rules: Path, shown: str | None) -> None:
    policy = load_policy(rules, str(project))
    verdicts, deciders, seconds = Counter(), Counter(), []
    for line in lines:
        start = time.perf_counter()
        call = make_call(policy, "shell.run", {"command": line, "cwd": str(project)})
        decision = policy.decide(call, MemoryHistory(0))
        seconds.append(time.perf_counter() - start)
        doubts = [cause for cause in decision.errors.values() if "cannot be read" in cause]
        kinds = [decision.verdict, *["unreadable"] * bool(doubts)]
        verdicts.update(kinds)
        deciders[decision.verdict, decision.rule or "(default)"] += 1
        if shown in kinds:
            print(json.dumps([decision.rule, *doubts[:1], line]))
    print(f"{len(lines):,} lines, {statistics.median(seconds) * 1000:.1f} ms for the median one")
    for kind in ("allow", "ask", "deny", "unreadable"):
        print(f"{kind:<12}{verdicts[kind] / len(lines):7.1%}")
    for (verdict, rule), count in deciders.most_common():
        print(f"{count:7,}  {verdict:<6}{rule}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--policy", type=Path, default=STARTER)
    parser.add_argument("--project", type=Path)
    parser.add_argument("--was-in", help="the project's folder where the lines were typed")
    parser.add_argument("--show", choices=("allow", "ask", "deny", "unreadable"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        project = (options.project or scratch_project(Path(scratch, "project"))).resolve()
        lines = lines_in(options.file)
        if options.was_in:
            lines = [line.replace(options.was_in, project.as_posix()) for line in lines]
        measure(lines, project, options.policy, options.show)


if __name__ == "__main__":
    main()
