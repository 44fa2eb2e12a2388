"""A compiled expression, and its evaluation."""

import re
import weakref
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from cel_expr_python import cel

from wal_gateway.policy.conditions import compiler, functions, schemas, values
from wal_gateway.policy.conditions.callbacks import Callback, Evaluation, Scope
from wal_gateway.policy.conditions.inputs import FactInput, PathInput
from wal_gateway.policy.conditions.rewriter import Rewriter, mixes_sources, path_input
from wal_gateway.policy.conditions.tree import Expr
from wal_gateway.policy.diagnostics import Unevaluable, Unreadable
from wal_gateway.policy.facts import FactPending
from wal_gateway.policy.history_reads import HistoryReads
from wal_gateway.policy.model import MATCHERS, PolicyInput

if TYPE_CHECKING:
    from wal_gateway.policy.conditions.matcher_calls import MatcherCall

MIXED_NUMBERS = "CEL does not mix int and double in arithmetic (write 2.0 for 2, or use double())"
_KNOWN_ERRORS = (
    *((re.escape(cause), cause) for cause in functions.CAUSES),
    ("key not found|no such key", "a field or key is missing"),
    ("index", "an index is out of range"),
    ("by zero", "it divides by zero"),
    ("overflow|out of .*range", "a number is out of range"),
    ("timestamp", "a value is not a timestamp with a time zone"),
    ("conver", "a value cannot be converted"),
)


class Expression:
    """Raises BadExpression when it is made, and Unevaluable when it is evaluated."""

    def __init__(
        self, source: str, gives: compiler.Gives = "boolean", scope: Scope | None = None
    ) -> None:
        self.source = source
        self.tree = compiler.parse(source, gives)
        self._callbacks: list[Callback] = []
        self.data_names: set[str] = set()
        self.matcher_calls: list[MatcherCall] = []
        self._stops = bool(scope and scope.broad)
        rewriter = Rewriter(mixes_sources=mixes_sources(self.tree))
        rewritten = rewriter.rewrite(self._bound(scope or Scope()))
        self.variables = rewriter.variables
        self._program = compiler.program(rewritten)
        parts = list(rewritten.walk())
        self._run_functions = {p.name for p in parts if p.kind == "call"} & functions.RUN_NAMES
        numbers = (part.value for part in parts if values.is_number(part.value))
        self._long_types = {type(n) for n in numbers if abs(n) >= values.LARGEST_EXACT}
        sole = path_input(self.tree)
        self._sole_argument = sole if sole and sole.path else None
        reads = (read for read in self.variables if isinstance(read, FactInput))
        self.fact_names = frozenset(name for read in reads for name in read.path[:1])

    def _bound(self, scope: Scope) -> Expr:
        """The tree, with callbacks for its matchers and for what it reads of `data`."""
        tree, parts = self.tree, {(part.kind, part.name.lstrip(".")) for part in self.tree.walk()}
        has_matchers = any(("call", kind) in parts for kind in MATCHERS)
        if not has_matchers and ("name", "data") not in parts:
            return tree
        from wal_gateway.policy.conditions.data_reads import DataBinder

        data = DataBinder(scope, self._callbacks, self.data_names)
        if has_matchers:
            from wal_gateway.policy.conditions.matcher_calls import MatcherBinder

            tree = MatcherBinder(data, self.matcher_calls).bind(tree, scope.broad, {})
        return data.bind(tree, frozenset())

    def constant(self) -> bool | None:
        """What it gives whatever the call, or None if that depends."""
        try:
            result = self._program.eval().plain_value()
        except RuntimeError:
            return None
        return result if isinstance(result, bool) else None

    def holds(self, call: PolicyInput, reads: HistoryReads) -> bool:
        back = Evaluation(self._callbacks, call, reads) if self._callbacks else None
        result = self._evaluate(call, reads, back)
        if back and back.met_unreadable and self._stops and result is True:
            back.unreadable_matches = False
            if self._evaluate(call, reads, back) is False:
                raise Unreadable("a command line in its condition cannot be read in full")
        if not isinstance(result, bool):
            raise Unevaluable("the condition gives neither true nor false")
        return result

    def number(self, call: PolicyInput, reads: HistoryReads) -> Decimal:
        result = self.value(call, reads)  # money need not pass through a double
        if not values.is_number(result):
            name = self._sole_argument.name if self._sole_argument else "the result"
            raise Unevaluable(f"{name} is {schemas.noun(result)}, not a number")
        return values.exact(result)

    def value(self, call: PolicyInput, reads: HistoryReads) -> Any:
        """Of any type. An argument or a fact that stands alone is given as it is."""
        if self._sole_argument is None:
            back = Evaluation(self._callbacks, call, reads) if self._callbacks else None
            return self._evaluate(call, reads, back)
        try:
            return self._sole_argument.exactly(call)
        except Unevaluable as error:
            raise Unevaluable(f"{self._sole_argument.name} {error}") from None

    def _evaluate(self, call: PolicyInput, reads: HistoryReads, back: Evaluation | None) -> Any:
        data, causes, converter = {}, {}, back.converter if back else values.Converter()
        is_pending = False
        for read, variable in self.variables.items():
            try:
                data[variable] = read.read(call, reads, converter)
            except Unevaluable as error:
                causes[variable] = f"{read.name} {error}"
            except FactPending:
                is_pending = True
        result = self._run(data, reads, back)
        if converter.long_types and len(converter.long_types | self._long_types) > 1:
            raise Unevaluable("an integer is too large to be compared exactly with a double")
        value = result.plain_value()
        if isinstance(value, str) and result.type() == cel.Type.ERROR:
            if is_pending:
                raise FactPending
            if back and (cause := back.cause_of(value)):
                # A cause that names facts is kept from the model.
                raise Unevaluable(f"{cause}, and it reads facts" if self.fact_names else cause)
            raise Unevaluable(self._cause(value, causes, data))
        return value

    def _run(self, data: dict[str, Any], reads: HistoryReads, back: Evaluation | None) -> Any:
        run = functions.RunFunctions(self._run_functions, reads) if self._run_functions else None
        bound = run.bound() if run else None
        if back:
            bound = [*(bound or ()), back.bound()]
        try:
            return self._program.eval(data=data, functions=bound)
        except RuntimeError as error:
            too_long = "budget" in str(error)
            cause = "it loops over 10,000 items or more" if too_long else "the evaluator failed"
            raise Unevaluable(cause) from None
        finally:
            if run and run.failure:
                raise run.failure

    def _cause(self, error: str, causes: dict[str, str], data: dict[str, Any]) -> str:
        """In our own words, as the evaluator's may quote a value."""
        if unset := re.match(r'\w+: No value with name "(@\d+)"', error):
            return causes[unset[1]]
        if overload := re.match(r"\w+: No matching overloads found(?: : ([^(]*)\((.*)\))?", error):
            given = (
                f"{read.name} is {_noun(data[variable])}"
                for read, variable in self.variables.items()
                if isinstance(read, PathInput) and variable in data and not read.presence
            )
            return "; ".join(dict.fromkeys([_misapplied(*overload.groups("")), *given]))
        known = (why for sign, why in _KNOWN_ERRORS if re.match(rf'(?i)[^"]*?(?:{sign})', error))
        return next(known, "a function was given a value that it cannot take")


_in_use = weakref.WeakValueDictionary[tuple[str, str], Expression]()


def compiled(source: str, gives: compiler.Gives, scope: Scope | None = None) -> Expression:
    """Shared with any policy that is still in use, so a reload compiles only what was edited."""
    found = _in_use.get((source, gives))
    if found is None:
        found = Expression(source, gives, scope)
        if not found.data_names and not found.matcher_calls:  # else it depends on its scope
            _in_use[source, gives] = found
    return found


def _misapplied(function: str, types: str) -> str:
    function, types = function.strip("_@"), re.sub(r"64|_type|google\.protobuf\.", "", types)
    function = function.removesuffix("_constant")
    if function in tuple("+-*/") and set(types.split(", ")) == {"int", "double"}:
        return MIXED_NUMBERS
    if not function.isidentifier() and not types:
        return "an operator was given a value of the wrong type"
    return f"`{function}` cannot be applied to ({types.lower()})"


def _noun(value: Any) -> str:
    return "a double" if isinstance(value, float) else schemas.noun(value)
