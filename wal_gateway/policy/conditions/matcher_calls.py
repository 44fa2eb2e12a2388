"""`email(args.to, '*@shop.test')` and the other matchers, in a condition.

A call matches broadly where `true` helps to stop the tool, and narrowly where it helps to let it
through. So each `!` around it swaps the two, as `except` does.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from wal_gateway.policy import matchers
from wal_gateway.policy.conditions.callbacks import Evaluation, call_of
from wal_gateway.policy.conditions.compiler import BadExpression
from wal_gateway.policy.conditions.data_reads import DataBinder, steps_of
from wal_gateway.policy.conditions.rewriter import start_of
from wal_gateway.policy.conditions.tree import Expr
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.dotted_names import values_at
from wal_gateway.policy.match_values import match_value, view_of
from wal_gateway.policy.model import MATCHERS, MatchResult

# They are tried one by one.
MAX_PATTERNS = 1000

_Paths = tuple[tuple[str, ...], ...]
# Each loop variable in scope, with the arguments whose items it stands for, if it does.
_Loops = Mapping[str, _Paths | None]


@attrs.frozen(eq=False, repr=False)
class MatcherCall:
    kind: str
    matcher: matchers.ArgumentMatcher
    # None where neither answer is the safer one.
    broad: bool | None
    # The arguments that its value comes from.
    paths: _Paths
    # The text and the offset of each.
    patterns: tuple[tuple[str, int], ...]

    def values(self, args: Mapping[str, Any]) -> list[Any]:
        return values_at(args, self.paths)

    def answer(self, operands: Sequence[Any], evaluation: Evaluation) -> bool:
        [value], call = operands, evaluation.call
        try:
            if value is None:
                raise Unevaluable("the value is null")
            for path in self.paths:
                if len(path) == 1 and (value == call.args.get(path[0]) or len(self.paths) == 1):
                    value = view_of(call, path, self.kind) or value
            found, *others = {
                match_value(self.matcher, self.kind, value, call, broad=broad)
                for broad in _readings(self.broad)
            }
            if others:
                raise Unevaluable("the value matches broadly but not narrowly")
        except Unevaluable as error:
            raise Unevaluable(f"{self.kind}(): {str(error).rstrip('.')}") from None
        if found is MatchResult.UNREADABLE:
            evaluation.met_unreadable = True
            return evaluation.unreadable_matches
        return found is MatchResult.YES


@attrs.frozen
class MatcherBinder:
    _data: DataBinder
    _calls: list[MatcherCall]

    def bind(self, tree: Expr, broad: bool | None, loops: _Loops) -> Expr:
        if tree.kind == "call" and tree.name in MATCHERS:
            return self._call(tree, broad, loops)
        inside = loops
        if tree.kind == "loop":
            inside = {**loops, tree.name: _arguments_in(tree.children[0], loops, is_range=True)}
        children = (
            self.bind(child, _breadth(tree, at, broad), inside if at > 1 else loops)
            for at, child in enumerate(tree.children)
        )
        return attrs.evolve(tree, children=tuple(children))

    def _call(self, tree: Expr, broad: bool | None, loops: _Loops) -> Expr:
        value, listed, *excepted = tree.children
        paths = _arguments_in(value, loops)
        if tree.name == "path" and paths is None:
            raise BadExpression(
                start_of(value),
                "`path()` takes only an argument, or a field or an item of one",
                "Paths are resolved before the decision, so write `path(args.file, ...)`.",
            )
        patterns = self._patterns(tree.name, listed, broad, loops)
        excepts = [p for e in excepted for p in self._patterns(tree.name, e, _swap(broad), loops)]
        matcher = matchers.compile_matcher(
            tree.name, dict(patterns), dict(excepts), base_dir=self._data.scope.base_dir
        )
        call = MatcherCall(tree.name, matcher, broad, paths or (), tuple(patterns))
        self._calls.append(call)
        return call_of(self._data.callbacks, call, [self.bind(value, None, loops)])

    def _patterns(
        self, kind: str, tree: Expr, broad: bool | None, loops: _Loops
    ) -> list[tuple[str, int]]:
        found: list[tuple[Any, int]] = []
        for each in tree.children if tree.kind == "list" else [tree]:
            given = each.value if each.kind == "constant" else None
            if (steps := steps_of(each, frozenset(loops))) is not None:
                _, _, part, rest = self._data.fixed_part(each, steps)
                given = None if rest else part
            found += [(p, start_of(each)) for p in (given if isinstance(given, list) else [given])]
        if len(found) > MAX_PATTERNS:
            message = f"`{kind}()` takes at most {MAX_PATTERNS:,} patterns"
            raise BadExpression(start_of(tree), message, "Test a long list with `in`.")
        for pattern, offset in found:
            if not isinstance(pattern, str):
                message = f"the patterns of `{kind}()` must be text that is the same for every call"
                raise BadExpression(offset, message, "Write them in quotes, or use `data.NAME`.")
            for reading in _readings(broad):
                if why := matchers.check_pattern(kind, pattern, broad=reading):
                    message, remedy = matchers.explained(kind, why)
                    raise BadExpression(offset, f"`{pattern[:100]}`: {message}", remedy)
        return found


def _readings(broad: bool | None) -> tuple[bool, ...]:
    return (True, False) if broad is None else (broad,)


def _swap(broad: bool | None) -> bool | None:
    return None if broad is None else not broad


def _breadth(parent: Expr, at: int, broad: bool | None) -> bool | None:
    """That of a child, if the parent has `broad`."""
    if parent.kind == "loop":  # the step of `all` or `exists`
        return broad if at == 3 and parent.children[3].name in ("_&&_", "_||_") else None
    if parent.name == "!_":
        return _swap(broad)
    is_passed_on = parent.name in ("_&&_", "_||_") or (parent.name == "_?_:_" and at > 0)
    return broad if is_passed_on else None


def _arguments_in(tree: Expr, loops: _Loops, *, is_range: bool = False) -> _Paths | None:
    """The dotted names, as `args:` has them, that hold all its values. None if it is computed."""
    if tree.kind == "name":
        return loops.get(tree.name, ((),) if tree.name.lstrip(".") == "args" else None)
    if tree.kind == "list" or (is_range and tree.name == "_+_"):
        parts = [_arguments_in(each, loops, is_range=tree.kind != "list") for each in tree.children]
        return None if None in parts else tuple(path for paths in parts for path in paths or ())
    if tree.kind != "select" and tree.name != "_[_]":
        return None
    holders, last = _arguments_in(tree.children[0], loops), tree.children[-1]
    if tree.kind != "select" and not (last.kind == "constant" and isinstance(last.value, str)):
        return holders  # an item of a list
    field = tree.name if tree.kind == "select" else last.value
    return holders and tuple((*holder, field) for holder in holders)
