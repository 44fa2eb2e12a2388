"""Notes what a Git command would print from the repository, so that Git can be asked which files.

Git is given only the command's operands and the options that are listed here as choosing files or
commits. With an option that is not listed, the command may print any file that Git holds.
"""

import re
from collections.abc import Iterator, Sequence

import attrs

from wal_gateway.policy.matchers.shell.arguments import Arguments
from wal_gateway.policy.matchers.shell.model import Held, HeldKind, Reading, Word

_VALUED = re.compile(
    r"-[nSG]|--(?:max-count|skip|since|after|until|before|author|committer|grep|diff-filter)"
)
_CHOOSES = re.compile(
    rf"(?:{_VALUED.pattern})=.+|-[nSG].+|-\d+|-[iEFgm]|-[MC]\d*%?|--(?:branches|tags|remotes)(?:=.*)?"
    r"|--(?:all|not|reflog|walk-reflogs|first-parent|(?:no-)?merges|follow|reverse|no-walk|cached"
    r"|staged|merge-base|(?:topo|date)-order|all-match|invert-grep|regexp-ignore-case|full-history"
    r"|extended-regexp|pickaxe-(?:all|regex)|ancestry-path|cherry-pick|(?:left|right)-only"
    r"|no-renames|find-renames|(?:include|only)-untracked)"
)
_PATCH = re.compile(
    r"-[pucW]|-U\d*|--(?:patch|patch-with-(?:stat|raw)|unified|cc|binary|check|word-diff"
    r"|color-words|function-context)(?:=.*)?"
)
_SUMMARY = re.compile(
    r"-s|--(?:stat|numstat|shortstat|dirstat|summary|compact-summary|name-only|name-status|raw"
    r"|no-patch|quiet)(?:=.*)?"
)
_LOOKS = re.compile(
    r"-[wbzaR]|--(?:oneline|format|pretty|date|relative-date|(?:no-)?(?:color|decorate|abbrev"
    r"|abbrev-commit|notes|prefix)|color-moved|left-right|parents|source|exit-code|no-ext-diff"
    r"|no-textconv|text|minimal|patience|histogram|diff-algorithm|full-index|stat-width"
    r"|ignore-(?:all-space|space-change|space-at-eol|blank-lines|cr-at-eol|submodules))(?:=.*)?"
)
# The listing that stands for each command, and its first words.
_KINDS: dict[str, tuple[HeldKind, tuple[str, ...]]] = {
    "log": ("log", ()),
    "show": ("show", ()),
    "diff": ("diff", ()),
    "reflog": ("log", ("-g",)),
    "stash list": ("log", ("-g", "--first-parent", "-m", "--ignore-missing", "refs/stash")),
    "stash show": ("stash", ()),
}
# The words with which `git remote` and `git config` may print a credential.
_URLS = re.compile(r"(?:^| )(?:--?v|get-url|show)")
_SETTINGS = re.compile(r"(?:^| )(?:-\w*l|--li|list|--get-)|url|header|token|pass", re.IGNORECASE)
# With these options they print changes that are not yet committed.
_SHOWS_CHANGES = {
    "status": ("-v", "--verbose"),
    "commit": ("-v", "--verbose", "-p", "--patch", "--interactive"),
    "add": ("-p", "--patch", "-i", "--interactive", "-e", "--edit"),
    "stash": ("-p", "--patch"),
}
_PRINTS_ANY = re.compile(
    "whatchanged|format-patch|range-diff|diff-(?:tree|index|files)|archive|fast-export"
)
_CHANGES_NOTHING = re.compile(
    "status|diff|log|show|blame|grep|ls-.*|rev-.*|merge-base|describe|shortlog|cat-file|reflog"
    "|check-ignore|remote|branch|tag|push|config|worktree|stash (?:list|show)|"
)


def note_git(arguments: Arguments, folder: str, reading: Reading) -> None:
    if arguments.name.partition(" ")[0] != "git":
        return
    name, words = arguments.name.removeprefix("git").strip(), arguments.words
    if not name and arguments.operands:  # one that `programs` does not list
        at = words.index(arguments.operands[0][1])
        name, words = words[at].text, words[at + 1 :]
    if name in ("stash", "reflog") and words[:1] in ((Word("show"),), (Word("list"),)):
        name, words = f"stash {words[0].text}" if name == "stash" else name, words[1:]
    for held in _printed(name, words, arguments, folder):
        is_clear = arguments.is_plain and all(word.is_known for word in words)
        if not held.is_of_settings and (reading.git_has_moved or not is_clear):
            held = Held.anything(folder)
        reading.held[held] = None
        if held.kind == "diff" and reading.git_has_staged:  # the files' changes are now the index's
            unstaged = tuple(word for word in held.words if word not in ("--cached", "--staged"))
            reading.held[attrs.evolve(held, words=unstaged, is_exact=False)] = None
    if name in ("add", "mv", "rm"):
        reading.git_has_staged = True
    elif not _CHANGES_NOTHING.fullmatch(name):
        reading.git_has_moved = True


def _printed(name: str, words: Sequence[Word], arguments: Arguments, folder: str) -> Iterator[Held]:
    texts, given = [word.text for word in words], arguments.given
    if name in ("log", "reflog", "show", "diff", "stash list", "stash show"):
        if not given & {"--no-index", "-L"}:  # with these, the line names all that it prints
            yield from _of_changes(name, texts, folder)
    elif name == "grep" and "--no-index" not in given:
        yield _of_grep(arguments, folder)
    elif name == "cat-file" and not given & {"-t", "-s", "-e"}:
        objects = [word.text for _, word in arguments.operands if not _has_path(word.text)]
        if objects:
            yield Held(folder, "objects", (), tuple(objects))
    elif _PRINTS_ANY.fullmatch(name):
        yield Held.anything(folder)
    elif name == "ls-remote" or (name == "remote" and _URLS.search(" ".join(texts))):
        yield Held(folder, "remotes")
    elif name in ("config", "var") and _SETTINGS.search(" ".join(texts)):
        yield Held(folder, "settings")
    elif any(option.startswith(each) for option in _SHOWS_CHANGES.get(name, ()) for each in given):
        yield Held(folder, "diff", is_exact=False)
        yield Held(folder, "diff", ("--cached",), is_exact=False)


def _of_changes(name: str, texts: Sequence[str], folder: str) -> Iterator[Held]:
    kept: list[str] = []
    operands: list[str] = []
    has_patch = has_summary = has_named_file = False
    rest = iter(texts)
    for text in rest:
        if _VALUED.fullmatch(text):  # joined, so that Git cannot take the value for an option
            text += "=" * text.startswith("--") + next(rest, "")
        if text == "--":
            kept += [text, *rest]
        elif not text.startswith("-") and _has_path(text) and name == "show":
            has_named_file = True
        elif not text.startswith("-") and not _has_path(text):
            kept.append(text)
            operands.append(text)
        elif _CHOOSES.fullmatch(text) or (name, text) == ("stash show", "-u"):
            kept.append(text)
        elif _PATCH.fullmatch(text):
            kept += [text] if text in ("-c", "--cc") else []  # they add merges
            has_patch = True
        elif _SUMMARY.fullmatch(text):
            has_summary = True
        elif text == "--graph":
            kept.insert(0, "--topo-order")
        elif not _LOOKS.fullmatch(text):
            yield Held.anything(folder)
            return
    kind, first = _KINDS[name]
    has_options = any(text.startswith("-") for text in texts)
    is_default = kind in ("show", "diff") or (kind == "stash" and has_options)
    objects = tuple(operands) if kind in ("show", "diff") else ()
    if has_named_file and not operands and not any(text.startswith("--") for text in kept):
        return
    if has_patch or (is_default and not has_summary):
        yield Held(folder, kind, (*first, *kept), objects)
    elif kind == "show" and objects:
        yield Held(folder, "objects", (), objects)


def _of_grep(arguments: Arguments, folder: str) -> Held:
    texts = [word.text for _, word in arguments.operands]
    start = sum(role == "text" for role, _ in arguments.operands)
    end = len(texts) if arguments.dashes_at is None else arguments.dashes_at
    objects, paths = texts[start:end], texts[end:]
    if end < start or any(map(_has_path, objects)):
        return Held.anything(folder)
    options = ["--cached"] * any(each.startswith("--ca") for each in arguments.given)
    words = (*options, *objects, *(["--", *paths] if paths else ()))
    return Held(folder, "grep", words, tuple(objects))


def _has_path(operand: str) -> bool:
    """Whether it is `REV:path`, and so neither a commit nor a pathspec with magic."""
    return ":" in re.sub(r"\{[^{}]*\}", "", operand) and not re.match(r":[/!^(]", operand)
