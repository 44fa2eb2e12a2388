"""The files that a patch of Codex's touches."""

import re

from wal_gateway.errors import BadArguments

# Codex trims a line before it looks for a header. A line of context that only looks like one
# adds a path, which can make rules stricter but never looser.
_HEADER = re.compile(r"\*\*\* (?:(?:Add|Delete|Update) File|Move to):(.*)", re.DOTALL)
# The whole line is one quoted here-document, so the shell does nothing else.
_THROUGH_THE_SHELL = re.compile(
    r"""\s*(?:cd[ ]+(?P<folder>\w[\w./-]*|[./][\w./-]*|'[^'\n]+'|"[^"$`\\\n]+")[ ]*&&[ ]*)?
    apply_?patch[ ]*<<[ ]*(?P<quote>['"]?)(?P<end>\w+)(?P=quote)[ ]*\n
    (?P<patch>.*?)\n(?P=end)(?:\n|\Z)(?P<rest>.*)""",
    re.DOTALL | re.VERBOSE,
)


def paths_of(patch: str) -> list[str]:
    headers = (_HEADER.match(line.strip()) for line in patch.split("\n"))
    paths = [header[1].removeprefix(" ") for header in headers if header]
    if not (paths and all(paths)):
        raise BadArguments(
            "The patch names no file. Begin each change with `*** Add File: PATH`, "
            "`*** Update File: PATH` or `*** Delete File: PATH`."
        )
    return list(dict.fromkeys(paths))


def in_shell_line(line: str) -> tuple[str, str] | None:
    """The folder that the line changes to, and its patch. None if it applies no patch."""
    if not (re.search(r"\bapply_?patch\b", line) and "*** Begin Patch" in line):
        return None
    found = _THROUGH_THE_SHELL.fullmatch(line)
    is_expanded = found and not found["quote"] and re.search(r"[$`\\]", found["patch"])
    if not found or found["rest"].strip() or is_expanded:
        raise BadArguments(
            "The files of a patch cannot be checked inside a longer shell line. Send the patch "
            "by itself, with the apply_patch tool."
        )
    return (found["folder"] or "").strip("'\""), found["patch"]
