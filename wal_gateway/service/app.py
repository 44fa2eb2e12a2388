"""The ASGI app of the HTTP API. docs/service.md is its manual, and /openapi.json its reference."""

import asyncio
import functools
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import attrs
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from wal_gateway.authority import messages as m
from wal_gateway.client import wire
from wal_gateway.errors import BadArguments, GatewayError, LogUnavailable
from wal_gateway.io_mode import ASYNC, SYNC, run_sync
from wal_gateway.observe import prometheus
from wal_gateway.records.states import IllegalStep
from wal_gateway.service import openapi
from wal_gateway.service.limits import Refused, RequestLimits
from wal_gateway.service.operations import READERS, Operation
from wal_gateway.service.request_context import RequestContext
from wal_gateway.service.rewind_check import Positions
from wal_gateway.service.routes import calls, consumers, events, queries, recovery, tokens
from wal_gateway.service.state import Service
from wal_gateway.service.tokens import BadToken, Role
from wal_gateway.text import did_you_mean

# A larger request is worked on a thread, so that leases are renewed meanwhile.
_INLINE_BYTES = 64 * 1024
_STATUSES: dict[type[GatewayError], int] = {
    BadToken: 401,
    wire.Forbidden: 403,
    BadArguments: 400,
    wire.Outlived: 410,
    LogUnavailable: 503,
    GatewayError: 409,
}

_log = logging.getLogger("wal_gateway")

Endpoint = Callable[[Request], Awaitable[Response]]


def all_operations() -> dict[str, Operation]:
    own = {**calls.OPERATIONS, **consumers.OPERATIONS, **recovery.OPERATIONS, **tokens.OPERATIONS}
    reads = queries.operations()
    assert not own.keys() & reads.keys(), own.keys() & reads.keys()
    return {**own, **reads}


def make_app(service: Service, limits: RequestLimits, console: ASGIApp) -> Starlette:
    api = _Api(service, limits)
    return Starlette(
        routes=[
            Route("/v1/{operation}", _with_error_responses(api.operate), methods=["POST"]),
            Route("/v1/events/stream", _with_error_responses(api.stream)),
            Route("/metrics", _with_error_responses(api.scrape)),
            Route("/healthz", _with_error_responses(api.health)),
            Route("/readyz", _with_error_responses(api.readiness)),
            Route("/openapi.json", _with_error_responses(api.describe)),
            Mount("/console", console),
        ],
        exception_handlers={HTTPException: _no_route},
    )


class _Api:
    def __init__(self, service: Service, limits: RequestLimits) -> None:
        self._service, self._limits = service, limits
        self._operations = all_operations()
        self._streams = 0
        self._positions = Positions(service.store)
        # Apart from the loop's own threads, so that no long query can hold up a call or a lease.
        self._query_threads = ThreadPoolExecutor(8, "wal-gateway-query")

    async def operate(self, request: Request) -> Response:
        name = request.path_params["operation"]
        if (operation := self._operations.get(name)) is None:
            advice = did_you_mean(name[:64], self._operations, "See /openapi.json.")
            raise Refused(404, f"The log service has no such operation. {advice}")
        context = self._authorize(request, operation.roles, name, ends=operation.ends)
        if operation.begins and self._service.draining:
            raise Refused(503, "The service is shutting down. Use another replica, or wait.")
        if operation.begins and _is_of_first_release(request):
            raise Refused(
                400,
                "This program's wal-gateway is of an earlier release than the log service, and "
                "does not say all that is needed to tell a repeat. No tool ran. Upgrade it.",
            )
        async with self._limits.body(context.grant.jti, request) as body:
            try:
                response = await self._work(operation, context, body)
            except LogUnavailable as error:
                if not isinstance(error, BadToken | Refused):
                    self._service.readiness.recheck()
                raise
        if context.claim.is_confirmed:
            response.headers[wire.POSITION_HEADER] = self._positions.give()
        return response

    async def _work(
        self, operation: Operation, context: RequestContext, body: bytearray
    ) -> Response:
        if len(body) <= _INLINE_BYTES and not operation.is_query:
            return await _perform(operation, context, body)
        blocking = attrs.evolve(context, io_mode=SYNC)
        return await asyncio.get_running_loop().run_in_executor(
            self._query_threads if operation.is_query else None,
            lambda: run_sync(_perform(operation, blocking, body)),
        )

    async def stream(self, request: Request) -> Response:
        if show_names := request.query_params.get("show_names") == "true":
            context = self._authorize(request, ["operator"], "names in the event stream")
        else:
            context = self._authorize(request, READERS, "the event stream")
        self._limits.spend(context.grant.jti)
        given = request.headers.get("last-event-id") or request.query_params.get("after")
        after = await events.starting_point(context, given)
        await queries.record_command(context, "list_observability_events")
        if self._streams >= events.MAX_STREAMS:
            raise Refused(503, f"{events.MAX_STREAMS} streams are open. Close one, or poll.")

        async def counted() -> AsyncIterator[str]:
            self._streams += 1
            try:
                async for text in events.events(context, after, show_names):
                    yield text
            finally:
                self._streams -= 1

        return StreamingResponse(counted(), 200, _HEADERS, "text/event-stream")

    async def scrape(self, request: Request) -> Response:
        context = self._authorize(request, READERS, "/metrics")
        self._limits.spend(context.grant.jti)
        await context.read(lambda view: None)
        text = prometheus.exposition(await asyncio.to_thread(self._service.metrics))
        return Response(text, 200, _HEADERS, prometheus.CONTENT_TYPE)

    async def health(self, request: Request) -> Response:
        return _json(200, {"alive": True})

    async def readiness(self, request: Request) -> Response:
        """It needs no token, so all who ask share one probe, and none is told the cause."""
        is_ready = await self._service.readiness.is_ready() and not self._service.draining
        return _json(200 if is_ready else 503, {"ready": is_ready})

    async def describe(self, request: Request) -> Response:
        return _json(200, self._description)

    @functools.cached_property
    def _description(self) -> dict[str, Any]:
        return openapi.document(self._operations)

    def _authorize(
        self, request: Request, roles: Sequence[Role], what: str, *, ends: bool = False
    ) -> RequestContext:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise BadToken("Send a token, in the header `Authorization: Bearer TOKEN`.")
        grant = self._service.tokens.read(token.strip())
        grant = grant.in_grace() if ends else grant
        grant.check_expiry()
        if grant.role not in roles:
            raise wire.Forbidden(
                f"An {grant.role}'s token does not allow {what}. That takes the token of an "
                f"{' or an '.join(roles)}."
            )
        process = request.headers.get(wire.PROCESS_HEADER, "")
        claim = self._positions.claim(request.headers.get(wire.POSITION_HEADER, ""))
        return RequestContext(self._service, grant, process, ASYNC, claim)


def _is_of_first_release(request: Request) -> bool:
    """Such a client may still report on the calls that it has begun."""
    return wire.PROCESS_HEADER in request.headers and wire.FORMAT_HEADER not in request.headers


async def _perform(operation: Operation, context: RequestContext, body: bytearray) -> Response:
    try:
        given = json.loads(body or b"{}", parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise BadArguments(f"The body is not JSON: {error}.") from None
    answer = await operation.handler(context, wire.read_request(given, operation.request))
    if operation.is_query:
        return _json(200, answer)
    if openapi.is_tagged(operation):
        # So that a client which only looks at the status runs nothing without a permit.
        return _json(200 if isinstance(answer, m.Permit) else 409, wire.write_answer(answer))
    return _json(200, {} if answer is None else wire.to_json(answer))


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} needs its tagged form")


def _with_error_responses(endpoint: Endpoint) -> Endpoint:
    async def answer(request: Request) -> Response:
        try:
            return await endpoint(request)
        except GatewayError as error:
            return _error(error)
        except IllegalStep as error:
            return _error(GatewayError(f"The request does not fit the action's state: {error}."))
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception:
            _log.exception("A request failed.")
            return _error(Refused(500, "The log service failed. Its standard error says how."))

    return answer


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return _error(Refused(error.status_code, f"{error.detail}. See /openapi.json, or /console/."))


_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def _error(error: GatewayError) -> Response:
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    if isinstance(error, Refused):
        status = error.status
        error = BadArguments(str(error)) if status == 413 else error
    response = _json(status, {"error": wire.write_error(error)})
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif status in (429, 503):
        response.headers["Retry-After"] = "1"
    return response


def _json(status: int, answer: Any) -> Response:
    return Response(json.dumps(answer, separators=(",", ":")), status, _HEADERS, "application/json")
