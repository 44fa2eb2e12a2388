"""Keeping logs and key files out of Git."""

import os
import re
from pathlib import Path

_FILE = ".gitignore"
_ALL = "*"


def ignore_folder(folder: Path) -> None:
    """A `.gitignore` that is there is the user's, and so is not made to hide everything."""
    if not (folder / _FILE).exists() or not (folder / _FILE).stat().st_size:
        _append(folder / _FILE, f"{_ALL}\n".encode())


def ignore_key_file(path: Path) -> None:
    """With the drafts of it that a crash may leave."""
    file = path.with_name(_FILE)
    text = file.read_bytes() if file.exists() else b""
    name = re.sub(r"([\\*?\[ ])", r"\\\1", path.name).replace("\n", "?")
    line, drafts = os.fsencode(f"/{name}"), os.fsencode(f"/.{name}.*")
    if not {line, _ALL.encode()} & {*text.splitlines()}:
        start = b"\n" if text and not text.endswith(b"\n") else b""
        _append(file, b"%s%s\n%s\n" % (start, line, drafts))


def _append(path: Path, data: bytes) -> None:
    with path.open("ab") as file:
        file.write(data)
