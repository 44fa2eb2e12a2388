"""What reading a line gives."""

import re
from typing import Literal

import attrs

# `glob` was not expanded, for want of the folder. `number` and `unknown` are one word whose text
# only running the line would tell, and `words` are any number of those.
Certainty = Literal["known", "glob", "number", "unknown", "words"]
# `list` learns only names. `replace` may change all that lies below a folder.
Access = Literal["list", "read", "write", "replace"]
# The Git command that lists what is printed. `objects` prints only those that it names, `any` may
# print whatever Git holds, and `remotes` and `settings` print from its settings.
HeldKind = Literal["log", "show", "diff", "stash", "grep", "objects", "any", "remotes", "settings"]


@attrs.frozen
class Search:
    """The files below a folder that a program goes through."""

    folder: str
    # Globs for the names of the only files that it reads, and of those that it leaves out.
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    skip_folders: tuple[str, ...] = ()
    skips_hidden: bool = False
    skips_ignored: bool = False
    follows_links: bool = False
    # It opens a link to a file, even if it follows none into a folder.
    opens_links: bool = False
    # It takes only the files that Git neither tracks nor ignores.
    only_untracked: bool = False
    # It takes only those that Git tracks, even if they are ignored.
    only_tracked: bool = False


@attrs.frozen
class Held:
    """What a Git command prints from the repository."""

    folder: str
    kind: HeldKind
    # The operands, and the options that choose files or commits.
    words: tuple[str, ...] = ()
    # The operands that may be the hash of a file's contents.
    objects: tuple[str, ...] = ()
    # If not, it may print only some of these files.
    is_exact: bool = True

    @staticmethod
    def anything(folder: str) -> "Held":
        return Held(folder, "any", is_exact=False)

    @property
    def is_of_settings(self) -> bool:
        return self.kind in ("remotes", "settings")


@attrs.frozen
class Word:
    text: str
    certainty: Certainty = "known"
    # It stands for the names that an earlier command found, as `{}` does in `find -exec`.
    found: Search | None = None

    @property
    def is_known(self) -> bool:
        return self.certainty == "known"


@attrs.frozen
class Command:
    words: tuple[Word, ...]
    # What a list of patterns must also have to match it narrowly: its launchers, and a command of
    # one word for each kind of redirection (`>`, `<`) and each variable that it sets (`NAME=`).
    needs: tuple["Command", ...] = ()
    # Other words that a narrow pattern may match, each with the lengths of pattern that may not.
    forms: tuple[tuple[tuple[Word, ...], range], ...] = ()
    # The places of the words that are the text of an option, and so no options themselves.
    values: frozenset[int] = frozenset()
    # The long names of its short options.
    aliases: frozenset[str] = frozenset()
    is_module: bool = False


@attrs.define
class Reading:
    commands: list[Command] = attrs.field(factory=list)
    paths: dict[tuple[str, Access], None] = attrs.field(factory=dict)
    searches: dict[Search, None] = attrs.field(factory=dict)
    held: dict[Held, None] = attrs.field(factory=dict)
    # What earlier commands of the line have changed: Git's index, or anything else of Git's.
    git_has_staged: bool = False
    git_has_moved: bool = False
    hosts: list[str] = attrs.field(factory=list)
    # Programs that are given as text to an interpreter.
    code: list[str] = attrs.field(factory=list)
    # Each part that could not be read, with the reason and the folder that it would run in.
    doubts: dict[str, tuple[str, str]] = attrs.field(factory=dict)


def name_in(glob: str) -> str:
    """A glob for the names of all the files that a glob for paths matches."""
    name = glob.rpartition("/")[2]
    return name if name and name.count("{") == name.count("}") else "*"


def program_name(word: str) -> str:
    """One spelling for a program, whatever its folder, case, suffix on Windows or version."""
    name = word.rpartition("/")[2].casefold().replace("_", "-")
    return re.sub(r"(?<=.)(\.exe|\.cmd|(@|==).*)$", "", name)
