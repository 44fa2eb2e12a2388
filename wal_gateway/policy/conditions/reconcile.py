"""The expressions under `reconcile:`, which read an earlier action and what a read tool found."""

import functools
from collections.abc import Mapping
from typing import Any

import attrs
from cel_expr_python import cel
from cel_expr_python.ext import ext_strings

from wal_gateway.policy.conditions import compiler, values
from wal_gateway.policy.conditions import tree as trees
from wal_gateway.policy.conditions.compiler import BadExpression
from wal_gateway.policy.conditions.rewriter import Rewriter, argument_path
from wal_gateway.policy.conditions.tree import Expr
from wal_gateway.policy.diagnostics import Unevaluable

OF_THE_ACTION = ("args", "target", "idempotency_key", "started_at")
RESULT = "result"

_MISMATCH = "text is compared with a value of another type"
_ALIKE = "{0} == null || {1} == null || (type({0}) == string) == (type({1}) == string)"
# CEL finds "7" unequal to 7 without a word, and a write that happened would be made again.
_STRICT = {
    "_==_": f"({_ALIKE.format('LEFT', 'RIGHT')}) ? LEFT == RIGHT : {{}}['{_MISMATCH}']",
    "_!=_": f"({_ALIKE.format('LEFT', 'RIGHT')}) ? LEFT != RIGHT : {{}}['{_MISMATCH}']",
    "@in": f"LEFT in RIGHT || !(RIGHT.all(ITEM, {_ALIKE.format('LEFT', 'ITEM')}) "
    f"|| {{}}['{_MISMATCH}'])",
}


class ReconcileExpression:
    """Raises BadExpression when it is made, and Unevaluable when it is evaluated."""

    def __init__(self, source: str, is_condition: bool) -> None:
        names = (*OF_THE_ACTION, RESULT) if is_condition else OF_THE_ACTION
        try:
            gives = _environment(names).compile(source).return_type().name()
        except RuntimeError as error:
            bad = compiler.explained(source, str(error))
            if bad.message.endswith("is not known") and "CEL writes" not in bad.suggestion:
                bad.suggestion = f"Here an expression can read {', '.join(names)}."
            raise bad from None
        self.tree = _parsed(source)
        self._names = {part.name for part in self.tree.walk() if part.kind == "name"} & {*names}
        if is_condition and gives not in ("DYN", "BOOL"):
            message = f"`applied` must give true or false, not {gives.lower()}"
            raise BadExpression(0, message, "Compare it with something.")
        if is_condition and RESULT not in self._names:
            message = "`applied` does not look at what the read tool found"
            raise BadExpression(0, message, "Test `result`, and see that it is not quoted twice.")
        exact = Rewriter().rewrite(self.tree, frozenset(names))
        self._program = compiler.program(_strict(exact))

    def value(self, given: Mapping[str, Any]) -> Any:
        path = argument_path(self.tree)
        if path and len(path) == 1 and path[0] in given["args"]:
            return given["args"][path[0]]  # money and long ids need not pass through a double
        data = {}
        for name in self._names:
            try:
                data[name] = values.Converter().convert(given[name], None)
            except Unevaluable as error:
                raise Unevaluable(f"{name} {error}") from None
        try:
            result = self._program.eval(data=data)
        except RuntimeError as error:
            raise Unevaluable(str(error)) from None
        if result.type() == cel.Type.ERROR:
            cause = str(result.plain_value())
            raise Unevaluable(_MISMATCH if _MISMATCH in cause else cause)
        return result.plain_value()


@functools.lru_cache(maxsize=1024)
def compiled(source: str, is_condition: bool) -> ReconcileExpression:
    return ReconcileExpression(source, is_condition)


@functools.cache
def _environment(names: tuple[str, ...]) -> Any:
    variables = dict.fromkeys(names, cel.Type.DYN)
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings()])


def _parsed(source: str) -> Expr:
    return trees.decode(compiler.environment().compile(source, disable_check=True).serialize())


def _strict(tree: Expr) -> Expr:
    children = tuple(map(_strict, tree.children))
    if tree.kind == "call" and tree.name in _STRICT:
        left, right = children
        return _filled(_parsed(_STRICT[tree.name]), {"LEFT": left, "RIGHT": right})
    return attrs.evolve(tree, children=children)


def _filled(template: Expr, parts: Mapping[str, Expr]) -> Expr:
    if template.kind == "name":
        return parts.get(template.name, template)
    return attrs.evolve(template, children=tuple(_filled(c, parts) for c in template.children))
