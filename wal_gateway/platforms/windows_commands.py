"""Starting a program by name on Windows, where `npx` is a batch file that only cmd.exe can run."""

import errno
import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

assert sys.platform == "win32"

_BATCH_FILES = (".bat", ".cmd")
_RUNNABLE = (".com", ".exe", *_BATCH_FILES)
_MAX_LINE = 8000
# cmd.exe expands `%` even in quotes, and does so again at each `call` in the batch file.
_UNQUOTABLE = re.compile(r"[%\r\n]")
_PLAIN = re.compile(r"[\w@+:./\\-]+", re.ASCII)


def prepared(command: Sequence[str], options: dict[str, Any]) -> dict[str, Any]:
    """The arguments for `Popen` with which the program gets each word as it is."""
    environment = os.environ if options.get("env") is None else options["env"]
    program, *words = map(os.fspath, command)
    program = _find(program, environment)
    if not program.lower().endswith(_BATCH_FILES):
        return {**options, "args": [program, *words]}
    line = " ".join([f'"{program}"', *map(_quoted, words)])
    if len(line) > _MAX_LINE or _UNQUOTABLE.search(line):
        raise OSError(
            errno.EINVAL,
            f"it is a batch file, which cannot be given a `%`, a line break or over {_MAX_LINE:,} "
            "characters. Name the program that it runs, or pass the value in the environment",
        )
    shell = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "cmd.exe")
    return {**options, "args": f'"{shell}" /d /e:on /v:off /s /c "{line}"'}


def _find(name: str, environment: Mapping[str, str]) -> str:
    """Unlike Windows itself, it never looks for a bare name in the working directory."""
    listed = environment.get("PATH", os.environ.get("PATH", "")).split(os.pathsep)
    folders = [""] if os.path.dirname(name) else [each.strip('"') for each in listed if each]
    endings = ("",) if name.lower().endswith(_RUNNABLE) else _RUNNABLE
    for folder in folders:
        for ending in endings:
            if os.path.isfile(path := os.path.join(folder, name + ending)):
                return os.path.abspath(path)
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)


def _quoted(word: str) -> str:
    """A quote is doubled, since cmd.exe would take `\\"` for the end of the quoted text."""
    if _PLAIN.fullmatch(word):
        return word
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
