"""The functions that we add to CEL. Their names start with `@`, so no author can write them."""

import decimal
import functools
import math
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from cel_expr_python import cel

from wal_gateway import durations
from wal_gateway.policy.conditions.values import exact, to_double
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.history_reads import Facts

_Type = cel.Type
_SCALARS = (_Type.STRING, _Type.INT, _Type.UINT, _Type.DOUBLE)
# Wide enough that sums and products of doubles are exact.
_WIDE = decimal.Context(prec=1000, traps=[])
# Every decimal with this many digits has a double of its own.
_SHORT = decimal.Context(prec=15)
_BAD_DOUBLE = "the value given to double() is not a finite number, or has too many digits"
_BAD_RESULT = "its arithmetic overflows or divides by zero"
# Our exceptions reach us again only as text within the evaluator's errors.
CAUSES = (_BAD_DOUBLE, _BAD_RESULT)

# Name -> the types that its one argument may have, and its result's.
_OF_THE_RUN = {"@calls": ((_Type.STRING,), _Type.INT), "@trusts": (_SCALARS, _Type.BOOL)}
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
        declared("@seconds", _Type.STRING, [[_Type.STRING]], _in_seconds),
        *(
            declared(name, _Type.DOUBLE, [[_Type.DOUBLE] * 2], functools.partial(_calculate, how))
            for name, how in arithmetic.items()
        ),
        *(
            declared(spelling, result, ([each] for each in types))
            for name, (types, result) in _OF_THE_RUN.items()
            for spelling in (name, name.replace("@", "run."))
        ),
    ]


class RunFunctions:
    """`run.calls` and `run.trusts`, for one evaluation."""

    def __init__(self, names: Iterable[str], facts: Facts) -> None:
        self._facts = facts
        # CEL would turn a failure to read the log into an error value, and might then drop that.
        self.failure: BaseException | None = None
        self._names = names

    def bound(self) -> list[Any]:
        return [
            cel.Function(name, [each], False, functools.partial(self._ask, name), result)
            for name in self._names
            for types, result in [_OF_THE_RUN[name]]
            for each in types
        ]

    def _ask(self, name: str, value: str | int | float) -> int | bool:
        text = value if isinstance(value, str) else f"{exact(value).normalize(_WIDE):f}"
        try:
            return self._facts.calls(text) if name == "@calls" else self._facts.trusts(text)
        except BaseException as error:
            self.failure = error
            raise


def _double(value: str | int | float) -> float:
    """CEL's own takes "NaN", and rounds."""
    try:
        return to_double(_WIDE.create_decimal(value) if isinstance(value, str) else value)
    except Unevaluable:
        raise ValueError(_BAD_DOUBLE) from None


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
