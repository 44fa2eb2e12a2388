"""Messages and errors as JSON. Nothing is coerced, and an unknown field is refused."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import cattrs
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from wal_gateway import errors
from wal_gateway.authority import messages as m
from wal_gateway.records.fields import exactly
from wal_gateway.store.high_water_mark import LogRewound

T = TypeVar("T")
Json = dict[str, Any]

PREFIX = "/v1/"
# `pid@host`, for the record that an owner has opened.
PROCESS_HEADER = "Wal-Process"
# Our own client sends both headers, and one of the first release sent only the other.
FORMAT_HEADER = "Wal-Format"
# In an answer, the commit that it came from. In a request, those that the log must still have.
POSITION_HEADER = "Wal-Position"
MAX_POSITIONS = 64

REPORTS: dict[type, str] = {
    m.Finish: "finish",
    m.Withdraw: "withdraw",
    m.Verdict: "verdict",
    m.Leave: "leave",
}
ANSWERS: dict[str, Any] = {
    "permit": m.Permit,
    "replay": m.Replay,
    "wait": m.Wait,
    "pending": m.Pending,
    "needs_paths": m.NeedsPaths,
    "needs_facts": m.NeedsFacts,
    "run_again": m.RunAgain,
}
_ANSWER_NAMES = {kind: name for name, kind in ANSWERS.items()}


class Forbidden(errors.Denied):
    """The token does not allow the request."""

    _for_model = f"The call was not made, as this agent may not make it. {errors.ASK_AN_OPERATOR}"


class ConsentRefused(Forbidden):
    """The call came with a person's consent, and the token may not answer for a person."""


class Outlived(LogRewound):
    """The client, and not the service, has seen a commit that the log has lost."""


_ERRORS: dict[str, type[errors.GatewayError]] = {
    kind.__name__: kind
    for kind in (
        ConsentRefused,
        Forbidden,
        Outlived,
        errors.BadArguments,
        errors.Denied,
        errors.GatewayError,
        errors.KeyConflict,
        errors.LimitExceeded,
        errors.LogUnavailable,
        errors.NotInLog,
        errors.OutcomeUnknown,
        errors.PolicyError,
        errors.RecordedFailure,
    )
}
_ERROR_DETAILS = ("action_id", "rule", "error_type", "hold", "for_model")


def _integer(value: Any, _: type) -> Any:
    if abs(exactly(value, int)) > 2**62:
        raise ValueError
    return value


def _number(value: Any, _: type) -> float:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ValueError
    return float(value)


def _make_converter(*, strict: bool) -> cattrs.Converter:
    converter = cattrs.Converter(forbid_extra_keys=strict)

    def text_or(kind: Any) -> Callable[[Any, Any], Any]:
        return lambda v, _: v if v is None or type(v) is str else converter.structure(v, kind)

    for kind in (str, bool):
        converter.register_structure_hook(kind, exactly)
    converter.register_structure_hook(int, _integer)
    converter.register_structure_hook(float, _number)
    converter.register_structure_hook(int | str | None, text_or(int))
    # cattrs would take a string for a list of its letters.
    converter.register_structure_hook_func(
        lambda kind: kind == list[str],
        lambda value, _: [exactly(each, str) for each in exactly(value, list)],
    )
    converter.register_structure_hook(str | list[str] | None, text_or(list[str]))
    # A tree is JSON already, so it is not walked.
    tree = override(rename="value", unstruct_hook=lambda tree: tree)
    converter.register_structure_hook(
        m.Value, make_dict_structure_fn(m.Value, converter, tree=tree)
    )
    converter.register_unstructure_hook(
        m.Value, make_dict_unstructure_fn(m.Value, converter, tree=tree)
    )
    as_it_is = override(unstruct_hook=lambda tree: tree, omit_if_default=False)
    converter.register_unstructure_hook(
        m.Origin, make_dict_unstructure_fn(m.Origin, converter, _cattrs_omit_if_default=True)
    )
    converter.register_unstructure_hook(
        m.Admit,
        make_dict_unstructure_fn(
            m.Admit, converter, _cattrs_omit_if_default=True, args=as_it_is, schemas=as_it_is
        ),
    )
    return converter


_requests = _make_converter(strict=True)
# A newer service may add fields to its answers.
_answers = _make_converter(strict=False)

to_json = _requests.unstructure


def read_request(body: Any, kind: type[T]) -> T:
    try:
        return _requests.structure(exactly(body, dict), kind)
    except cattrs.BaseValidationError as error:
        problems = "; ".join(cattrs.transform_error(error)[:5])[:1000]
    except TypeError:
        problems = "the body is not a JSON object"
    raise errors.BadArguments(f"The request is malformed: {problems}. See /openapi.json.")


def read(body: Any, kind: type[T]) -> T:
    return _answers.structure(body, kind)


def write_answer(answer: object) -> Json:
    if answer is None:
        return {"answer": "nothing"}
    if isinstance(answer, m.Refusal):
        return {"answer": "refusal", "error": write_error(answer.error)}
    return {"answer": _ANSWER_NAMES[type(answer)], **to_json(answer)}


def read_answer(body: Json) -> Any:
    if body["answer"] == "refusal":
        return m.Refusal(read_error(body["error"]))
    return None if body["answer"] == "nothing" else read(body, ANSWERS[body["answer"]])


def write_error(error: errors.GatewayError) -> Json:
    known = next(kind for kind in type(error).__mro__ if _ERRORS.get(kind.__name__) is kind)
    details = {name: getattr(error, name, None) for name in _ERROR_DETAILS}
    given = {name: value for name, value in details.items() if value is not None}
    if given["for_model"] == (known._for_model or str(error)):  # the reader has that by itself
        del given["for_model"]
    return {"type": known.__name__, "message": str(error), **given}


def read_error(body: Json) -> errors.GatewayError:
    error = _ERRORS.get(body["type"], errors.GatewayError)(body["message"])
    for name in body.keys() & _ERROR_DETAILS:
        setattr(error, name, body[name])
    return error
