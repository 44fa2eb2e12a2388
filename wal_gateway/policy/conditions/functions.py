"""The functions that we add to CEL. No author can write a name that starts with `@`."""

import decimal
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any

from cel_expr_python import cel

from wal_gateway import durations
from wal_gateway.policy import history_reads
from wal_gateway.policy.conditions import callbacks, regex
from wal_gateway.policy.conditions.values import Converter, exact, spelt_number, to_double
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.history_reads import HistoryReads
from wal_gateway.policy.model import MATCHERS, ResultQuery

_Type = cel.Type
_SCALARS = (_Type.STRING, _Type.INT, _Type.UINT, _Type.DOUBLE)
# Wide enough that sums and products of doubles are exact.
_WIDE = decimal.Context(prec=1000, traps=[])
# Every decimal with this many digits has a double of its own.
_SHORT = decimal.Context(prec=15)
_BAD_DOUBLE = "the value given to double() is not a finite number, or has too many digits"
_BAD_RESULT = "its arithmetic overflows or divides by zero"
_BAD_ITEM = "a remembered call holds a value that conditions cannot read"
_RESPELT = "it compares a number with the same number as text (use string() or int() on one side)"
# Our exceptions reach us again only as text within the evaluator's errors.
_OF_HISTORY = (
    history_reads.RESULT_GONE,
    history_reads.NOT_REMEMBERED,
    history_reads.TOO_MANY_RESULTS,
    _BAD_ITEM,
)
CAUSES = (_BAD_DOUBLE, _BAD_RESULT, _RESPELT, regex.INVALID, *_OF_HISTORY)

_LIST = _Type.List(_Type.DYN)
_MAP = _Type.Map(_Type.DYN, _Type.DYN)
# Name -> the types that its arguments may have, and its result's.
_OF_THE_RUN: dict[str, tuple[list[list[Any]], Any]] = {
    "@calls": ([[_Type.STRING]], _Type.INT),
    "@succeeded": ([[_Type.STRING]], _Type.INT),
    "@trusts": ([[each] for each in _SCALARS], _Type.BOOL),
    "@results": ([[_Type.STRING]], _LIST),
    "@results_for": ([[_Type.STRING, _LIST]], _LIST),
}
RUN_NAMES = frozenset(_OF_THE_RUN)


def declarations() -> list[Any]:
    def declared(name: str, result: Any, signatures: Iterable[list[Any]], impl: Any = None) -> Any:
        given = {} if impl is None else {"impl": impl}
        overloads = (
            cel.Overload(f"{name}{n}", result, parameters, **given)
            for n, parameters in enumerate(signatures)
        )
        return cel.FunctionDecl(name, list(overloads))

    arithmetic = {
        "@add": _WIDE.add,
        "@subtract": _WIDE.subtract,
        "@multiply": _WIDE.multiply,
        "@divide": _WIDE.divide,
    }
    return [
        declared("@double", _Type.DOUBLE, ([each] for each in _SCALARS), _double),
        declared(callbacks.NAME, _Type.DYN, [callbacks.PARAMETERS]),
        *(declared(kind, _Type.BOOL, [[_Type.DYN] * 2, [_Type.DYN] * 3]) for kind in MATCHERS),
        declared(
            "@respelt",
            _Type.BOOL,
            ([each, among] for each in _SCALARS for among in (_LIST, _MAP)),
            _respelt,
        ),
        declared("@matches", _Type.BOOL, [[_Type.STRING] * 2], regex.matches),
        declared("@matches_constant", _Type.BOOL, [[_Type.STRING] * 2], regex.matches_constant),
        declared("@seconds", _Type.STRING, [[_Type.STRING]], _in_seconds),
        *(
            declared(name, _Type.DOUBLE, [[_Type.DOUBLE] * 2], functools.partial(_calculate, how))
            for name, how in arithmetic.items()
        ),
        *(
            declared(spelling, result, types)
            for name, (types, result) in _OF_THE_RUN.items()
            for spelling in (name, name.replace("@", "run."))
            if spelling != "run.results_for"
        ),
    ]


class RunFunctions:
    """`run.calls` and its like, for one evaluation."""

    def __init__(self, names: Iterable[str], reads: HistoryReads) -> None:
        self._reads = reads
        # CEL would turn a failure to read the log into an error value, and might then drop that.
        self.failure: BaseException | None = None
        self._names = names

    def bound(self) -> list[Any]:
        return [
            cel.Function(name, each, False, functools.partial(self._ask, name), result)
            for name in self._names
            for types, result in [_OF_THE_RUN[name]]
            for each in types
        ]

    def _ask(self, name: str, value: str | int | float, hints: Sequence[Any] = (0,)) -> Any:
        text = value if isinstance(value, str) else f"{exact(value).normalize(_WIDE):f}"
        try:
            if name.startswith("@results"):
                return self._results(text, *hints)
            return getattr(self._reads, name.removeprefix("@"))(text)
        except Unevaluable as error:  # another clause may yet settle the condition
            raise ValueError(str(error)) from None
        except BaseException as error:
            self.failure = error
            raise

    def _results(self, glob: str, distinct: int, value: Any = None, *field: str) -> Any:
        if not isinstance(value, str | int | float):
            value, field = None, ()
        items = self._reads.results(ResultQuery(glob, field, value, bool(distinct)))
        try:
            return Converter().convert(items, None)
        except Unevaluable:
            raise Unevaluable(_BAD_ITEM) from None


def _double(value: str | int | float) -> float:
    """CEL's own takes "NaN", and rounds."""
    try:
        return to_double(_WIDE.create_decimal(value) if isinstance(value, str) else value)
    except Unevaluable:
        raise ValueError(_BAD_DOUBLE) from None


def _respelt(value: Any, others: Iterable[Any]) -> bool:
    """False or an error. CEL finds "17" unequal to 17 without a word, and a deny would miss."""
    if (number := spelt_number(value)) is not None:
        unlike = (each for each in others if isinstance(each, str) != isinstance(value, str))
        if number in map(spelt_number, unlike):
            raise ValueError(_RESPELT)
    return False


def _in_seconds(text: str) -> str:
    """CEL's durations have no days or weeks."""
    seconds = durations.seconds_in(text)
    return text if seconds is None else f"{exact(seconds):.9f}s"


def _calculate(operation: Callable[[Decimal, Decimal], Decimal], a: float, b: float) -> float:
    result = operation(exact(a), exact(b))
    double = float(result)
    if not math.isfinite(double):
        raise ValueError(_BAD_RESULT)
    nearest = exact(double)
    if nearest != result and _SHORT.plus(nearest) == nearest:
        # Rounding must not make a result equal to a bound that it truly lies beyond.
        return math.nextafter(double, math.inf if result > nearest else -math.inf)
    return double
