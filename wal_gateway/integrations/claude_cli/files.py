"""Keeping the CLI's other tools from the files that rules keep `Read` from."""

import asyncio
import collections
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

import attrs

from wal_gateway.authority.messages import Previewed
from wal_gateway.errors import Denied, GatewayError
from wal_gateway.gateway.adapter import Adapter
from wal_gateway.gateway.runs import Position
from wal_gateway.gateway.tools import policy_template
from wal_gateway.integrations.claude_cli.tools import Input
from wal_gateway.io_mode import ASYNC
from wal_gateway.policy.matchers import resolve_paths

MAX_FILES_SEARCHED = 100_000
MAX_EXCLUSIONS = 2000
_BATCH = 500
_GIT_SECONDS = 20
# Tools that tell something of what is in the file that this argument names.
_READERS = {"Edit": "file_path", "LSP": "filePath", "NotebookEdit": "notebook_path"}
_UNREAD = "<tool_use_error>File has not been read yet"
_NARROW_IT = "Give a narrower path."


@attrs.frozen
class Reader:
    """What rules would say if this run were to `Read` a file."""

    guard: Adapter
    position: Position
    # What the policy calls `Read`, and its argument.
    tool: str = "Read"
    argument: str = "file_path"
    # A person is asked about the search itself, so it may cover files that need approval.
    is_approved: bool = False

    async def verdicts(self, paths: Sequence[str]) -> dict[str, str]:
        target = (await self.guard.settings(self.tool, ASYNC)).target
        template = None if target is None else policy_template(target, "target", self.tool)
        found = dict.fromkeys(paths, "deny")
        paths = [each for each in paths if not re.search("[\ud800-\udfff]", each)]
        for start in range(0, len(paths), _BATCH):
            batch = paths[start : start + _BATCH]
            reads = ({self.argument: each} for each in batch)
            calls = [Previewed(args, template.render(args) if template else None) for args in reads]
            places = await asyncio.to_thread(resolve_paths, batch, None)
            verdicts = await self.guard.preview(self.position, self.tool, calls, places, ASYNC)
            if self.is_approved:
                verdicts = ["allow" if each == "ask" else each for each in verdicts]
            found.update(zip(batch, verdicts, strict=True))
        return found

    async def denied(self, paths: Sequence[str]) -> list[str]:
        return [path for path, verdict in (await self.verdicts(paths)).items() if verdict == "deny"]


async def confine(reader: Reader, input: Input) -> dict[str, Any]:
    """What a PreToolUse hook is to change in the call. It raises if no change would do."""
    name, args = input["tool_name"], input["tool_input"]
    if name == "Grep":
        return await _narrowed(reader, args, absolute(args.get("path") or ".", input))
    path = absolute(args[_READERS[name]], input) if name in _READERS else ""
    if os.path.isfile(path) and await reader.denied([path]):
        raise Denied(f"The policy denies Read of {path}, so no other tool may look in it.")
    return {}


def compared_by_edits(batch: Input) -> list[str]:
    edits = (
        each["tool_input"]
        for each in batch["tool_calls"]
        if each["tool_name"] == "Edit" and not str(each.get("tool_response")).startswith(_UNREAD)
    )
    given = (each.get("file_path") for each in edits if isinstance(each, dict))
    paths = (absolute(each, batch) for each in given if isinstance(each, str))
    return [each for each in paths if os.path.isfile(each)]


async def listing(reader: Reader, report: Input) -> dict[str, Any]:
    """Glob's result, without the files that are denied."""
    result = report["tool_response"]
    paths = {each: absolute(each, report) for each in result["filenames"]}
    try:
        verdicts = await reader.verdicts([*paths.values()])
    except GatewayError:
        verdicts = {}
    names = [name for name, path in paths.items() if verdicts.get(path, "deny") != "deny"]
    counts = {"numFiles": len(names)}
    if "totalMatches" in result:
        counts["totalMatches"] = result["totalMatches"] - (len(paths) - len(names))
    return {**result, "filenames": names, **counts}


def absolute(path: str, input: Input) -> str:
    return os.path.abspath(os.path.join(input["cwd"], os.path.expanduser(path.strip())))


async def _narrowed(reader: Reader, args: Input, root: str) -> dict[str, Any]:
    """Files are left out beforehand, so no count, page or error depends on what is in them."""
    if not os.path.isdir(root):
        if (await reader.verdicts([root]))[root] != "allow":
            raise Denied(f"The policy does not allow Read of {root}, so it cannot be searched.")
        return {"updatedInput": {**args, "path": root}}
    paths, skipped = await asyncio.to_thread(_walk, root)
    verdicts = await reader.verdicts(paths)
    withheld = [path for path in paths if verdicts[path] != "allow"]
    excluded = [*skipped, *_covering(withheld, paths, root)]
    if len(excluded) > MAX_EXCLUSIONS:
        raise Denied(f"Too many files under {root} have to be left out of a search. {_NARROW_IT}")
    # The last pattern that matches a file counts.
    patterns = [args.get("glob") or "", *(_excluding(each, root) for each in excluded)]
    changes: dict[str, Any] = {"updatedInput": {**args, "path": root}}
    if excluded:
        changes["updatedInput"]["glob"] = " ".join(patterns).strip()
    if withheld:
        changes["additionalContext"] = (
            f"The search leaves out {len(withheld)} file(s), as the policy does not allow Read."
        )
    return changes


def _walk(root: str) -> tuple[list[str], list[str]]:
    """The files to decide, and the folders that the search is to skip because we have."""
    ignored, folders = _ignored_folders(root), [root]
    paths: list[str] = []
    skipped: list[str] = []
    while folders:
        try:
            entries = list(os.scandir(folder := folders.pop()))
        except OSError as error:
            if folder == root:
                raise Denied(f"{root} cannot be searched: {error.strerror}.") from None
            skipped.append(folder)
            continue
        for entry in entries:
            if not os.path.isdir(entry):
                paths.append(entry.path)
            elif entry.name == ".git" or entry.path in ignored or entry.is_symlink():
                skipped.append(entry.path)
            else:
                folders.append(entry.path)
        if len(paths) > MAX_FILES_SEARCHED:
            raise Denied(f"{root} has over {MAX_FILES_SEARCHED:,} files. {_NARROW_IT}")
    return paths, skipped


def _ignored_folders(root: str) -> set[str]:
    """Grep skips them as it is, and they often hold most of a project's files."""
    command = "git -c core.fsmonitor= ls-files -z --others --ignored --exclude-standard --directory"
    try:
        listed = subprocess.run(
            command.split(), cwd=root, capture_output=True, timeout=_GIT_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return set()
    names = os.fsdecode(listed.stdout).split("\0")
    return {os.path.normpath(os.path.join(root, each)) for each in names if each.endswith("/")}


def _covering(withheld: Sequence[str], paths: Sequence[str], root: str) -> list[str]:
    """A folder stands for its files if all of them are withheld."""
    if not withheld:
        return []
    left = collections.Counter(each for path in paths for each in _way_to(path, root))
    left.subtract(each for path in withheld for each in _way_to(path, root))
    tops = (next(each for each in _way_to(path, root) if not left[each]) for path in withheld)
    return list(dict.fromkeys(tops))


def _way_to(path: str, root: str) -> Iterator[str]:
    for part in path.removeprefix(root).lstrip(os.sep).split(os.sep):
        root = os.path.join(root, part)
        yield root


def _excluding(path: str, root: str) -> str:
    """The CLI splits patterns at spaces and commas, and `?` matches one byte."""
    name = PurePath(path).relative_to(root).as_posix()
    return "!/" + re.sub(r"[^\w./-]", lambda odd: "?" * len(os.fsencode(odd[0])), name)
