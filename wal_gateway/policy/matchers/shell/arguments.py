"""Gives each word of a command its role, as `programs` says."""

import re
from collections.abc import Sequence

import attrs

from wal_gateway.policy.matchers.shell.model import Word, program_name
from wal_gateway.policy.matchers.shell.programs import PARENTS, PROGRAMS, UNKNOWN, Program


@attrs.define
class Arguments:
    # The program, with its subcommand.
    name: str
    program: Program
    # The words that follow those.
    words: tuple[Word, ...]
    # Only options that it `passes` come before its subcommand.
    is_plain: bool = True
    given: set[str] = attrs.field(factory=set)
    aliases: set[str] = attrs.field(factory=set)
    # Options' values, and then operands.
    roles: list[tuple[str, Word]] = attrs.field(factory=list)
    operands: list[tuple[str, Word]] = attrs.field(factory=list)
    # How many operands come before `--`.
    dashes_at: int | None = None
    # The role that a further operand would have.
    last_role: str = "any"
    # The places of options' texts, and of the leading options that a pattern need not name.
    values: set[int] = attrs.field(factory=set)
    passed: set[int] = attrs.field(factory=set)
    # The words of the command that it launches.
    launched: tuple[Word, ...] | None = None
    doubt: str | None = None

    def has(self, trait: str) -> bool:
        return self.program.has(trait, self.given)

    def texts(self, role: str) -> list[str]:
        return [word.text for each, word in self.roles if each == role]


def name_of(word: str) -> str:
    return re.sub(r"^python[0-9.]+$", "python", program_name(word))


def classify(words: Sequence[Word]) -> Arguments:
    name = name_of(words[0].text)
    found = Arguments(name, PROGRAMS.get(name, UNKNOWN), tuple(words[1:]))
    operands: list[Word] = []
    at, has_options = 1, not found.has("verbatim")
    while at < len(words) and found.launched is None:
        word, start = words[at], at
        at += 1
        if has_options and word.certainty in ("unknown", "words") and not word.found:
            found.doubt = "a value that is known only when the line runs"
        if has_options and word.text == "--":
            has_options, found.dashes_at = False, len(operands)
        elif has_options and word.text.startswith("-") and word.text != "-":
            before = set(found.given)
            at = _option(found, words, start)
            is_leading = len(found.passed) == start - 1
            new = found.given - before or {word.text}
            if is_leading and new <= found.program.traits.get("passes", frozenset()):
                found.passed.update(range(start, at))
        elif not operands and (longer := f"{found.name} {word.text}") in PROGRAMS.keys() | PARENTS:
            found.name, found.program, found.given = longer, PROGRAMS.get(longer, UNKNOWN), set()
            found.words, found.is_plain = tuple(words[at:]), len(found.passed) == start - 1
        elif _operand_roles(found)[len(operands) :][:1] == ["command"]:
            found.launched = tuple(words[start:])
        else:
            operands.append(word)
            has_options &= not found.has("stops")
            if found.name in PARENTS:  # its own options come only before the subcommand
                found.program = UNKNOWN
    _assign(found, operands)
    return found


def _option(found: Arguments, words: Sequence[Word], at: int) -> int:
    """Takes one word of options, and the value after it if any. Gives the next word's place."""
    word, program = words[at], found.program
    if word.text.startswith("--") or found.has("whole"):
        name, equals, value = word.text.partition("=")
        name = name[1:] if found.has("whole") and name.startswith("--") else name
        options = [(name, value if equals else None)]
    else:
        letters = word.text[1:64]
        options = [(f"-{c}", word.text[i:] or None) for i, c in enumerate(letters, 2)]
        if word.text[64:] and not any(name in program.options for name, _ in options):
            found.doubt = "a very long option"
    for name, attached in options:
        found.given.add(name)
        found.aliases.add(program.aliases.get(name, name))
        role, is_long = program.options.get(name), len(options) == 1
        if role is None:
            _unlisted(found, name)
            # As in `--out=x`, `-I/usr/include` and `-o../x`.
            if attached and (is_long or not attached[0].isalnum()):
                found.roles.append(("any", attrs.evolve(word, text=attached.removeprefix("="))))
                break
        elif role == "command":
            first = [attrs.evolve(word, text=attached)] if attached else []
            found.launched = (*first, *words[at + 1 :])
            break
        elif role != "flag":
            # The value of `--cov` may be left out, and then an option follows.
            is_last = at + 1 == len(words) or (role == "list" and words[at + 1].text[:1] == "-")
            if attached is not None or role == "suffix" or is_last:
                found.roles.append((role, attrs.evolve(word, text=attached or "")))
                break
            found.roles.append((role, words[at + 1]))
            end = at + 2 + (role == "pair")
            if any(each.certainty == "words" for each in words[at + 1 : end]):
                found.doubt = "a value that is known only when the line runs"
            if role in ("text", "code"):
                found.values.add(at + 1)
            return end
    return at + 1


def _unlisted(found: Arguments, name: str) -> None:
    program = found.program
    if "command" in program.operands or found.has("strict"):
        found.doubt = "an option that is not known"
    # Most programs take any start of a long option for the whole.
    matters = {*program.traits.get("scripted", ()), *program.traits.get("follows_links", ())}
    matters.update(program.traits.get("stages_all", ()))
    matters.update(option for given, _ in program.modes for option in given)
    for option, role in program.options.items() if name.startswith("--") else ():
        if option.startswith(name) and (option in matters or role in _NEVER_SHORTENED):
            found.doubt = "a shortened option"


_NEVER_SHORTENED = ("hidden", "write", "replace", "folder", "search", "only")


def _operand_roles(found: Arguments) -> list[str]:
    modes = (roles for given, roles in found.program.modes if given & found.given)
    return list(next(modes, found.program.operands))


def _assign(found: Arguments, operands: Sequence[Word]) -> None:
    roles = _operand_roles(found)
    if found.has("scripted") and roles[1:]:
        roles = roles[1:]
    elif roles[0] == "sed" and operands and not operands[0].text:
        roles = ["text", *roles]  # as in `sed -i '' script`, on macOS
    if roles[-1] == "command" and not found.launched:
        found.doubt = "a launcher with no command"
    many = next((at for at, role in enumerate(roles) if role.endswith("*")), len(roles) - 1)
    found.last_role = roles[many].rstrip("*")
    count = max(len(operands) - len(roles) + 1, 0)
    spread = [*roles[:many], *[found.last_role] * count, *roles[many + 1 :]]
    found.operands = list(zip(spread, operands, strict=False))
    found.roles += found.operands
    if any(word.certainty == "words" and role != found.last_role for role, word in found.operands):
        found.doubt = "a value that is known only when the line runs"
