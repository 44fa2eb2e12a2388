"""Keeping a project's settings file, which names this machine's paths, out of its commits."""

import re
import subprocess
from pathlib import Path

_NOTE = b"# wal-gateway: the next file names this machine's paths"


def is_tracked(file: Path, project: Path) -> bool:
    file = file.resolve()
    return _git(project, "ls-files", "--error-unmatch", "--", f":(literal){file}") is not None


def is_exposed(file: Path, project: Path) -> bool:
    """Whether `git add` would take it."""
    return (
        file.resolve().is_relative_to(project)
        and _exclude_file(project) is not None
        and _git(project, "check-ignore", "--", str(file.resolve())) is None
    )


def exclude(file: Path, project: Path) -> None:
    """In the clone's own list, which is never committed."""
    if listing := _exclude_file(project):
        listing.parent.mkdir(exist_ok=True)
        old = listing.read_bytes() if listing.exists() else b""
        listing.write_bytes(_entry(file, project) + old)


def stop_excluding(file: Path, project: Path) -> None:
    listing = _exclude_file(project)
    if listing and listing.exists() and file.resolve().is_relative_to(project):
        old, entry = listing.read_bytes(), _entry(file, project)
        if entry in old:
            listing.write_bytes(old.replace(entry, b""))


def _entry(file: Path, project: Path) -> bytes:
    pattern = re.sub(r"[][*?\\ ]", r"\\\g<0>", file.resolve().relative_to(project).as_posix())
    return b"%s\n/%s\n" % (_NOTE, pattern.encode(errors="surrogateescape"))


def _exclude_file(project: Path) -> Path | None:
    if not (project / ".git").exists():
        return None
    found = _git(project, "rev-parse", "--git-path", "info/exclude")
    return project / found if found else None


def _git(project: Path, *arguments: str) -> str | None:
    """None if it fails, or there is no Git."""
    try:
        ended = subprocess.run(["git", "-C", str(project), *arguments], capture_output=True)
    except OSError:
        return None
    return None if ended.returncode else ended.stdout.decode(errors="surrogateescape").rstrip("\n")
