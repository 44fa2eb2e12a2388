"""Parsing and type-checking a condition, with errors that say where and what to do."""

import functools
import re
from typing import Any, Literal, get_args

from cel_expr_python import cel
from cel_expr_python.ext import ext_strings

from wal_gateway import durations
from wal_gateway.policy.conditions import functions, regex
from wal_gateway.policy.conditions import tree as trees
from wal_gateway.policy.conditions.inputs import CONTEXT
from wal_gateway.policy.conditions.rewriter import RUN_FUNCTIONS, start_of
from wal_gateway.policy.conditions.tree import Expr
from wal_gateway.policy.diagnostics import character_name
from wal_gateway.policy.model import MATCHERS, Effect
from wal_gateway.text import closest, did_you_mean

_Type = cel.Type
Gives = Literal["boolean", "number", "bucket", "any"]
_NAMES = ("args", "data", "facts", *CONTEXT, *(f"run.{name}" for name in RUN_FUNCTIONS))
_FUNCTIONS = (
    *("size", "has", "all", "exists", "exists_one", "map", "filter", "matches", "contains"),
    *("startsWith", "endsWith", "lowerAscii", "upperAscii", "split", "trim", "replace", "join"),
    *("int", "double", "string", "timestamp", "duration", "getHours", "getDayOfWeek"),
    *RUN_FUNCTIONS,
    *MATCHERS,
)
_FROM_PYTHON = {
    "and": "&&",
    "or": "||",
    "not": "!",
    "=": "==",
    "is": "==",
    "&": "&&",
    "|": "||",
    "True": "true",
    "False": "false",
    "None": "null",
    "len": "size",
    "any": "exists",
    "lower": "lowerAscii",
    "upper": "upperAscii",
    "float": "double",
    "str": "string",
}
_NUMBERS = ("DYN", "INT", "UINT", "DOUBLE")
_ERROR = re.compile(r"ERROR: <input>:(-?\d+):(-?\d+): (.*)")


class BadExpression(Exception):
    def __init__(self, offset: int, message: str, suggestion: str) -> None:
        super().__init__(message)
        self.offset, self.message, self.suggestion = offset, message, suggestion


class AlreadyReported(Exception):
    """The expression reads a value of `data:` that could not be loaded."""


@functools.cache
def environment() -> Any:
    return cel.NewEnv(
        variables={
            **dict.fromkeys(CONTEXT, _Type.STRING),
            "args": _Type.Map(_Type.STRING, _Type.DYN),
            "data": _Type.Map(_Type.STRING, _Type.DYN),
            "facts": _Type.Map(_Type.STRING, _Type.DYN),
            "target": _Type.DYN,
            "tool_changed": _Type.BOOL,
            "now": _Type.TIMESTAMP,
            "run.depth": _Type.INT,
            "run.labels": _Type.List(_Type.STRING),
            "run.attributes": _Type.Map(_Type.STRING, _Type.DYN),
        },
        functions=functions.declarations(),
        extensions=[ext_strings.ExtStrings()],
    )


def parse(source: str, gives: Gives) -> Expr:
    try:
        result = environment().compile(source).return_type().name()
        tree = trees.decode(environment().compile(source, disable_check=True).serialize())
    except RuntimeError as error:
        raise explained(source, str(error)) from None
    if gives == "number" and result not in _NUMBERS:
        raise BadExpression(0, "this must give a number", "Write something like `args.amount`.")
    if gives == "bucket" and not result.startswith((*_NUMBERS, "STRING", "BOOL", "LIST")):
        message = f"`by` must give text or a number, not {result.lower()}"
        raise BadExpression(0, message, "Write something like `args.order_id`.")
    if gives == "boolean" and result not in ("DYN", "BOOL"):
        suggestion = "Compare it with something, and see that it is not quoted twice."
        raise BadExpression(0, f"`when` must give true or false, not {result.lower()}", suggestion)
    for part in tree.walk():
        _check_constants(part)
    return tree


def program(tree: Expr) -> Any:
    try:
        return environment().deserialize(trees.encode(tree))
    except RuntimeError:  # protocol buffers nest only so far
        raise BadExpression(0, "the expression is nested too deeply", "Simplify it.") from None


def _check_constants(part: Expr) -> None:
    """Try now what would otherwise fail only when a call reaches it."""
    if part.kind == "constant" and isinstance(part.value, str | bytes) and _has_nul(part.value):
        raise BadExpression(part.offset, "a string cannot hold NUL", "Remove it.")
    if part.kind == "map" and part.name:
        raise BadExpression(part.offset, "messages cannot be built here", "Write a plain value.")
    if part.name in ("_==_", "_!=_") and part.children[0].name == "effect":
        _check_effect(*part.children)
    if part.kind not in ("call", "method") or not part.children:
        return
    last = part.children[-1]
    if last.kind != "constant" or not isinstance(last.value, str):
        return
    if part.name == "matches":
        if "\b" in last.value:
            raise BadExpression(
                start_of(last),
                "`\\b` is a backspace here, not the edge of a word",
                "Write a raw string, such as `r'\\bdrop\\b'`, outside YAML's double quotes.",
            )
        if problem := regex.problem_of(last.value):
            raise BadExpression(start_of(last), problem, "Correct it. The syntax is RE2's.")
        return
    if part.name == "duration":
        if durations.seconds_in(last.value) is not None:
            return
        trial, remedy = "duration(target)", durations.REMEDY
    elif part.name == "timestamp":
        trial, remedy = "timestamp(target)", "Write it like `2030-01-31T09:00:00Z`."
    elif part.name.startswith("get") and len(part.children) == 2:
        trial, remedy = "timestamp(0).getHours(target)", "Name a zone like `Europe/Paris`."
    else:
        return
    result = environment().compile(trial).eval(data={"target": last.value})
    if result.type() == _Type.ERROR:
        raise BadExpression(start_of(last), str(result.value()).partition(": ")[2], remedy)


def _has_nul(text: str | bytes) -> bool:
    return "\0" in text if isinstance(text, str) else 0 in text


def _check_effect(left: Expr, right: Expr) -> None:
    effects = get_args(Effect)
    if left.kind == "name" and isinstance(right.value, str) and right.value not in effects:
        message = f"`{right.value}` is not an effect"
        raise BadExpression(right.offset, message, did_you_mean(right.value, effects))


def explained(source: str, complaint: str) -> BadExpression:
    found = _ERROR.search(complaint)
    if found is None:
        reason = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", complaint.partition("\n")[0])
        message = f"the expression cannot be compiled: {reason}"
        return BadExpression(0, message, "Make it simpler.")
    earlier_lines = source.split("\n")[: max(int(found[1]) - 1, 0)]
    offset = sum(len(line) + 1 for line in earlier_lines) + max(int(found[2]) - 1, 0)
    message = found[3].removesuffix(" [INVALID_ARGUMENT]")
    if unknown := re.match(r"undeclared reference to '(.*?)'", message):
        return _unknown_name(source, offset, unknown[1])
    if overload := re.match(r"found no matching overload for '(.*)' applied to '(.*)'", message):
        suggestion = "Convert one side with `string()`, `int()`, `double()` or `timestamp()`."
        if "int" in overload[2] and "double" in overload[2]:
            suggestion = "CEL does not mix int and double: write `2.0` for `2`, or use `double()`."
        if overload[1] in ("_&&_", "_||_"):
            suggestion = "Give each side a whole comparison, or write `x in ['a', 'b']`."
        elif overload[1][1] in "<>" and overload[2].startswith("(bool"):
            suggestion = "Comparisons do not chain: write `1 < x && x < 5`."
        types = overload[2].replace("google.protobuf.", "").lower()
        message = f"`{overload[1].strip('_@')}` cannot be applied to {types}"
        return BadExpression(offset, message, suggestion)
    message = f"this is not valid CEL: {message.removeprefix('Syntax error: ')}"
    return BadExpression(offset, message, _syntax_remedy(source, offset, message))


def _syntax_remedy(source: str, offset: int, message: str) -> str:
    if not (character := source[offset : offset + 1]).isascii():
        return f"Retype {character_name(character)} in plain ASCII."
    if re.match(r"not\s+in\b", source[offset:]):
        return "CEL writes `x not in y` as `!(x in y)`."
    if "escape" in message:
        return "Double the backslash, or write a raw string: `r'\\d+'`."
    if "unterminated" in message:
        return "Close the quote. If the text holds ` #`, put the whole value in quotes."
    ahead = re.findall(r"^(?:\w+|[=&|])", source[offset:])
    for word in ahead + re.findall(r"(\w+) *$", source[:offset][-20:]):
        if word in _FROM_PYTHON:
            return f"CEL writes `{word}` as `{_FROM_PYTHON[word]}`."
    return "Check the brackets, the quotes and the operators (`&&`, `||`, `!`, `==`)."


def _unknown_name(source: str, offset: int, name: str) -> BadExpression:
    start = source.rfind(name, 0, offset + len(name))
    if name == "run" and (method := re.match(r"run\.\w+", source[start:])):
        name = method[0]
    if name in MATCHERS and source[start + len(name) :].lstrip().startswith("("):
        suggestion = f"Write `{name}(value, patterns)` or `{name}(value, patterns, exceptions)`."
        return BadExpression(start, f"`{name}` cannot be called in this way", suggestion)
    first, dot, rest = name.partition(".")
    if dashed := re.search(r"\bargs\.((?:\w+-)+)$", source[max(start - 200, 0) : max(start, 0)]):
        suggestion = f"Write `args['{dashed[1]}{first}']` for a name with a dash."
    elif name in _FROM_PYTHON:
        suggestion = f"CEL writes `{name}` as `{_FROM_PYTHON[name]}`."
    elif first == "run":
        suggestion = did_you_mean(name, [each for each in _NAMES if each.startswith("run.")])
    elif source[start + len(name) :].lstrip().startswith("("):
        suggestion = did_you_mean(name, _FUNCTIONS)
    else:
        otherwise = f"Write `args.{name}` for an argument, or put text in quotes."
        suggestion = did_you_mean(name, [*_NAMES, f"args{dot}{rest}"], otherwise)
        if dot and (root := closest(first, ("args", "data", "facts"))) not in (None, first):
            suggestion = f"Did you mean `{root}.{rest}`?"
    return BadExpression(start if start >= 0 else offset, f"`{name}` is not known", suggestion)
