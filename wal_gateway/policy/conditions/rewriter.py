"""Turns a parsed condition into the one that is evaluated.

Each thing that it reads becomes a variable, so only that is converted, and a bad value spoils only
the clauses that need it. Arithmetic on doubles becomes a call of ours, which is exact for decimals.
"""

import attrs

from wal_gateway.policy.conditions import result_filters, schemas, values
from wal_gateway.policy.conditions.inputs import (
    CONTEXT,
    PATH_INPUTS,
    ContextInput,
    Input,
    PathInput,
    family,
)
from wal_gateway.policy.conditions.tree import Expr, constant, text_constant

ARITHMETIC = {"_+_": "@add", "_-_": "@subtract", "_*_": "@multiply", "_/_": "@divide"}
RUN_FUNCTIONS = {
    "calls": "@calls",
    "trusts": "@trusts",
    "succeeded": "@succeeded",
    "results": "@results",
}

_FALSE = constant(False)
_SPELLINGS = ("string", "int", "double")
_PAIR = Expr("name", "@pair")
_OPERANDS = tuple(Expr("call", "_[_]", (_PAIR, constant(index))) for index in (0, 1))


def argument_path(
    tree: Expr, bound: frozenset[str] = frozenset(), root: str = "args"
) -> tuple[str, ...] | None:
    """("a", "b") for `args.a.b` or `args["a"].b`. `bound` are the loop variables in scope."""
    if tree.kind == "name":
        return () if tree.name.lstrip(".") == root and tree.name not in bound else None
    if tree.kind == "select":
        field = tree.name
    elif tree.name == "_[_]" and _is_text(tree.children[1]):
        field = tree.children[1].value
    else:
        return None
    holder = argument_path(tree.children[0], bound, root)
    return None if holder is None else (*holder, field)


def path_input(tree: Expr, bound: frozenset[str] = frozenset()) -> PathInput | None:
    """What `args.a.b` or `facts.a.b` reads."""
    for kind in PATH_INPUTS:
        if (path := argument_path(tree, bound, kind.root)) is not None:
            return kind(path, offset=start_of(tree))
    return None


def start_of(tree: Expr) -> int:
    return min(part.offset for part in tree.walk())


class Rewriter:
    def __init__(self, *, mixes_sources: bool = False) -> None:
        self._mixes_sources = mixes_sources
        # Input -> the name of its variable.
        self.variables: dict[Input, str] = {}

    def rewrite(self, tree: Expr, bound: frozenset[str] = frozenset()) -> Expr:
        if (read := self._input(tree, bound)) is not None:
            variable = self._variable(read)
            return _call("timestamp", variable) if read.name == "now" else variable
        if tree.kind == "loop":
            inside = bound | {tree.name, tree.value}
            parts = (
                self.rewrite(c, inside if n > 1 else bound) if n else self._range(tree, bound)
                for n, c in enumerate(tree.children)
            )
            return attrs.evolve(tree, children=tuple(parts))
        if tree.kind == "method" and _is_name(tree.children[0], "run", bound):
            return _call(RUN_FUNCTIONS[tree.name], self.rewrite(tree.children[1], bound))
        children = tuple(self._operand(tree, child, bound) for child in tree.children)
        if tree.kind == "call" and tree.name in ARITHMETIC:
            return _exact_for_doubles(tree.name, *children)
        if self._mixes_sources and tree.kind == "call" and tree.name in ("_==_", "_!=_", "@in"):
            return _wary_of_spelling(tree.name, *children)
        if tree.kind in ("call", "method") and tree.name == "matches":
            return _call("@matches_constant" if _is_text(children[1]) else "@matches", *children)
        if (tree.kind, tree.name) == ("call", "double"):
            return _call("@double", *children)
        if (tree.kind, tree.name) == ("call", "duration") and all(map(_is_text, children)):
            return _call("duration", _call("@seconds", *children))
        return attrs.evolve(tree, children=children)

    def _range(self, loop: Expr, bound: frozenset[str]) -> Expr:
        """What a loop goes over. `run.results` is told which of its items can matter."""
        items = self.rewrite(loop.children[0], bound)
        if items.name != "@results":
            return items
        hints = [constant(result_filters.is_exists(loop))]
        if found := result_filters.equality(loop):
            hints += [self.rewrite(found[1], bound), *map(_text, found[0])]
        return _call("@results_for", *items.children, Expr("list", children=tuple(hints)))

    def _operand(self, parent: Expr, child: Expr, bound: frozenset[str]) -> Expr:
        read = path_input(child, bound)
        if read and read.path and (types := compared_types(parent, child)):
            return self._variable(attrs.evolve(read, compared_with=types))
        return self.rewrite(child, bound)

    def _input(self, tree: Expr, bound: frozenset[str]) -> Input | None:
        if read := path_input(tree, bound):
            return read
        if tree.kind == "has" and (read := path_input(tree.children[0], bound)):
            return attrs.evolve(read, path=(*read.path, tree.name), presence=True)
        if tree.name == "@in" and _is_text(tree.children[0]):
            key, holder = tree.children
            if (read := path_input(holder, bound)) and not read.path:
                return attrs.evolve(read, path=(key.value,), presence=True, offset=key.offset)
        if tree.kind == "name" and tree.name.lstrip(".") in CONTEXT and tree.name not in bound:
            return ContextInput(tree.name.lstrip("."))
        if tree.kind == "select" and _is_name(tree.children[0], "run", bound):
            return ContextInput(f"run.{tree.name}")
        return None

    def _variable(self, read: Input) -> Expr:
        return Expr("name", self.variables.setdefault(read, f"@{len(self.variables)}"))


def compared_types(parent: Expr, child: Expr) -> frozenset[str]:
    others: tuple[Expr, ...] = ()
    if parent.name in ("_==_", "_!=_"):
        others = tuple(each for each in parent.children if each is not child)
    elif parent.name == "@in" and parent.children[0] is child and parent.children[1].kind == "list":
        others = parent.children[1].children
    if not all(each.kind == "constant" for each in others):
        return frozenset()
    return frozenset(family(schemas.type_of(each.value)) for each in others) - {"null"}


def _exact_for_doubles(operator: str, left: Expr, right: Expr) -> Expr:
    if any(each.kind == "list" or _is_other_constant(each) for each in (left, right)):
        return _call(operator, left, right)
    a, b = _OPERANDS
    are_doubles = [_call("_==_", _call("type", each), Expr("name", "double")) for each in (a, b)]
    result = _call(
        "_?_:_",
        _call("_&&_", *are_doubles),
        _call(ARITHMETIC[operator], a, b),
        _call(operator, a, b),
    )
    return _with_operands(left, right, result)


def mixes_sources(tree: Expr) -> bool:
    """Whether it reads values from other systems, which may write an id in another type."""
    return any(
        (part.kind, part.name.lstrip(".")) == ("name", "facts")
        or (
            (part.name in ("results", "attributes") and part.kind in ("method", "select"))
            and _is_name(part.children[0], "run", frozenset())
        )
        for part in tree.walk()
    )


def _wary_of_spelling(operator: str, left: Expr, right: Expr) -> Expr:
    constants = [each.value for each in (left, right) if each.kind == "constant"]
    if any(values.spelt_number(each) is None for each in constants):
        return _call(operator, left, right)
    a, b = _OPERANDS
    if operator == "@in":
        plain, others = _call("@in", a, b), b
        is_in_doubt = _call("_&&_", _call("!_", plain), _is_of(a, *_SPELLINGS))
    else:
        plain, others = _call("_==_", a, b), Expr("list", children=(b,))
        one_is_text = _call("_!=_", _is_of(a, "string"), _is_of(b, "string"))
        are_scalars = _call("_&&_", _is_of(a, *_SPELLINGS), _is_of(b, *_SPELLINGS))
        is_in_doubt = _call("_&&_", one_is_text, are_scalars)
    result = _call("_?_:_", is_in_doubt, _call("@respelt", a, others), plain)
    return _with_operands(left, right, _call("!_", result) if operator == "_!=_" else result)


def _is_of(value: Expr, *types: str) -> Expr:
    names = tuple(Expr("name", each) for each in types)
    return _call("@in", _call("type", value), Expr("list", children=names))


def _with_operands(left: Expr, right: Expr, result: Expr) -> Expr:
    # A loop over nothing is CEL's way to name a value, so that it is worked out only once.
    parts = (Expr("list"), Expr("list", children=(left, right)), _FALSE, _PAIR, result)
    return Expr("loop", "@unused", parts, _PAIR.name)


def _call(function: str, *arguments: Expr) -> Expr:
    return Expr("call", function, arguments)


def _text(value: str) -> Expr:
    return Expr("constant", value=value, encoded_constant=text_constant(value))


def _is_name(tree: Expr, name: str, bound: frozenset[str]) -> bool:
    return tree.kind == "name" and tree.name.lstrip(".") == name and tree.name not in bound


def _is_text(tree: Expr) -> bool:
    return tree.kind == "constant" and isinstance(tree.value, str)


def _is_other_constant(tree: Expr) -> bool:
    return tree.kind == "constant" and not isinstance(tree.value, float)
