"""Tells whether a file of Git's settings holds a password or a token, as a remote's URL can."""

import os
import re

MAX_BYTES = 2**20
NAMES = ("config", "config.worktree", ".gitconfig", "gitconfig", ".gitmodules")
# Among the `kind` of a resolved path.
KIND = "git-credentials"

_CREDENTIAL = re.compile(
    r"://[^/@\s:]*+:[^/@\s]++@"
    # A token can stand in for the user's name, and is longer than most names.
    r"|https?://(?:(?=[^/@\s]*\d)[^/@\s]{20,}+|[^/@\s]{32,}+)@"
    r"""|\b(?:token|(?:smtp)?pass(?:word)?)[ \t]*+=[ \t"]*+[^\s$]"""
    r"|\b(?:authorization|token):[ \t]*+\S",
    re.IGNORECASE,
)


def are_in(text: str) -> bool:
    return _CREDENTIAL.search(text) is not None


def are_in_file(path: str) -> bool:
    folder, name = os.path.split(path)
    if name.lower() not in NAMES or not os.path.isfile(path):
        return False
    is_gits = os.path.basename(folder) == "git" or os.path.isfile(os.path.join(folder, "HEAD"))
    if name.lower().startswith("config") and not is_gits:
        return False
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError:  # nor can the tool read it
        return False
    return len(data) > MAX_BYTES or are_in(data.decode(errors="replace"))
