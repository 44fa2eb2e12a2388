"""Valid YAML that would be read as another value than its author typed, as `{amount: 1,000}` is."""

import itertools
import re
import unicodedata

from wal_gateway.policy.diagnostics import Problems, character_name
from wal_gateway.policy.document import Items, Node, Pairs, Scalar

_GROUPED = re.compile(
    r"[-+]?(\d{1,3}([,_'\u2019\s]\d{3})+([.,]\d+)?|\d+,\d{1,2}|\d{1,3}(\.\d{3})+,\d+)"
)
_LEADING_ZERO = re.compile(r"[-+]?0\d+")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
# In a list, `[100,200]` may well be two numbers. Nobody writes the second as `000`.
_SPLIT = re.compile(r"(?<![\w.])\d{1,3},0\d\d(?!\d)")
_FALSE_SPACE = re.compile("[\xa0\u2007\u200b\u202f\u2060\ufeff]")
# What is left of `C:\temp` once its backslash has been read as an escape.
_ESCAPED_DRIVE = re.compile(r"[A-Za-z]:[\x00-\x1f\x85\xa0\u2028\u2029][a-z0-9_]")
_DRIVE_IN_STRING = re.compile(r""".[A-Za-z]:\\[abfnrtv]""")
_WINDOWS_VARIABLE = re.compile(r"(%[A-Za-z_]\w+%|\$env:\w+)(/|$)")
_PLAIN_DIGITS = "Write plain digits, such as `1000` or `1000.5`, or quote the value if it is text."


def report(node: Node, problems: Problems, keys: tuple[str, ...] = ()) -> None:
    """`keys` lead from the top of the file to the node."""
    is_data = keys[:1] == ("data",) or (keys[:1] == ("tests",) and "args" in keys)
    if isinstance(node, Scalar) and keys[:1] in (("rules",), ("limits",)):
        _report_look_alikes(node, keys, problems)
    if isinstance(node, Scalar) and keys:
        _report_windows_paths(node, keys, problems)
    if isinstance(node, Pairs):
        for key, value in node.pairs:
            if not _stands_alone(key, value):
                report(value, problems, (*keys, key.text))
            elif key.text[:1].isdigit() and _follows_digits(key):
                _split_number(key, problems)
            elif is_data:
                what = "an argument" if keys[0] == "tests" else "a key"
                problems.add(
                    key.position,
                    f"YAML reads `{key.text}` as {what} of its own, with no value",
                    "Quote a value that holds a comma, and put a space after a key's colon.",
                )
    elif isinstance(node, Items):
        for before, item in itertools.pairwise([None, *node.items]):
            if before and isinstance(item, Scalar) and _is_last_group(item):
                _split_number(item, problems)
            elif item is not None:
                report(item, problems, keys)
    elif isinstance(node, Scalar) and is_data:
        if node.style is None and _GROUPED.fullmatch(node.text):
            problems.add(node.position, f"`{node.text}` would be read as text", _PLAIN_DIGITS)
        elif node.style is None and _LEADING_ZERO.fullmatch(node.text):
            problems.add(node.position, f"`{node.text}` would lose its first zero", _PLAIN_DIGITS)
    elif isinstance(node, Scalar) and keys[-1:] in (("when",), ("sum",), ("max",), ("by",)):
        code = _STRING.sub(lambda string: " " * len(string[0]), node.text)
        is_amount = keys[-1] == "max" and not re.search("[(.][A-Za-z]", code)
        if not is_amount and (found := _SPLIT.search(code)):
            message = f"the comma in `{found[0]}` makes two numbers of it"
            problems.add(node.position_of(found.start()), message, "Leave the comma out.")


def _report_look_alikes(node: Scalar, keys: tuple[str, ...], problems: Problems) -> None:
    """In text that is compared exactly, these make a deny miss. An escape shows one is meant."""
    written = "".join(node.lines)
    if keys[-1] in ("text", "when") and (space := _FALSE_SPACE.search(node.text)):
        is_compared = keys[-1] == "text" or any(space[0] in s for s in _STRING.findall(node.text))
        if is_compared and space[0] in written:
            problems.add(
                node.position,
                f"this has {character_name(space[0])}, so it does not match what it looks like",
                f"Retype it, or write `\\u{ord(space[0]):04x}` in double quotes if it is meant.",
            )
    if keys[-1] in ("principals", "targets", "when") and all(map(_is_apart, (node.text, written))):
        problems.add(
            node.position,
            "an accent here is a character of its own, so this does not match the usual spelling",
            "Retype the letter, or write the accent as `\\u0301` in double quotes if it is meant.",
        )


def _report_windows_paths(node: Scalar, keys: tuple[str, ...], problems: Problems) -> None:
    is_pattern = keys[0] == "rules" and keys[-1] == "path"
    is_escaped = _ESCAPED_DRIVE.match(node.text) or (is_pattern and not node.text.isprintable())
    if is_escaped and node.style == '"' and "\\" in "".join(node.lines) and keys[-1] != "message":
        problems.add(
            node.position,
            "in double quotes, a backslash and the letter after it become another character",
            "Write `/` between folders, or use single quotes.",
        )
    elif is_pattern and _WINDOWS_VARIABLE.match(node.text):
        problems.add(
            node.position, "variables are not expanded", "Write the folder itself, or `~`."
        )
    for string in _STRING.finditer(node.text) if keys[-1] == "when" else ():
        is_raw = node.text[: string.start()].endswith(("r", "R"))
        if not is_raw and _DRIVE_IN_STRING.match(string[0]):
            problems.add(
                node.position_of(string.start()),
                "in CEL's quotes, a backslash and the letter after it become another character",
                "Compare paths with `path()`, or write a raw string: `r'C:\\temp'`.",
            )


def _is_apart(text: str) -> bool:
    return len(unicodedata.normalize("NFC", text)) < len(text)


def _split_number(rest: Scalar, problems: Problems) -> None:
    message = f"the comma before `{rest.text}` ends the number, so YAML reads two values"
    problems.add(rest.position, message, _PLAIN_DIGITS)


def _stands_alone(key: Scalar, value: Node) -> bool:
    """A key with no colon, which YAML allows between braces."""
    if not (isinstance(value, Scalar) and value.is_null and not value.text and key.style is None):
        return False
    after = key.position.text[key.position.column - 1 + len(key.text) :]
    return not after.lstrip().startswith(":")


def _follows_digits(scalar: Scalar) -> bool:
    end = scalar.position.column - 1
    return bool(re.search(r"\d, ?$", scalar.position.text[max(end - 3, 0) : end]))


def _is_last_group(item: Scalar) -> bool:
    """As in `[1,000]`, or in `[1,500, 20]`, whose other commas have a space after them."""
    line, start = item.position.text, item.position.column - 1
    if item.style or not re.fullmatch(r"\d{3}(\.\d+)?", item.text) or not _follows_digits(item):
        return False
    is_spaced = line.startswith(", ", start + len(item.text)) or bool(
        re.search(r", \d{1,3},$", line[max(start - 6, 0) : start])
    )
    return line[start - 1] == "," and (item.text[0] == "0" or is_spaced)
