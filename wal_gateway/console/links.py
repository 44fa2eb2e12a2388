"""The app behind approval links. It has no other routes, so it can face the internet.

A link's secret is its fragment, which browsers never send. The first page's script posts it, so it
is in no address that a proxy could log, and a scanner that fetches the link is shown nothing.
"""

import asyncio
import importlib.resources
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from wal_gateway.authority.embedded import Authority
from wal_gateway.authority.messages import Answer
from wal_gateway.console import security
from wal_gateway.console.approver import read_answer
from wal_gateway.console.request import Mount
from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.queries import LocalQueries
from wal_gateway.queries.approvals import answer_state
from wal_gateway.queries.links import DeadLink, ForgedLink, Link, open_link
from wal_gateway.queries.request_detail import request_detail
from wal_gateway.service.limits import Refused
from wal_gateway.store import Store

_Handler = Callable[[Mapping[str, str]], Response]

_STATIC = {
    "console.css": "text/css",
    "approver.css": "text/css",
    "link.js": "text/javascript",
    "times.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_HEADERS = security.HEADERS | {"Referrer-Policy": "no-referrer", "X-Robots-Tag": "noindex"}
_MAX_REQUESTS = 256
# Addresses are relative, so that the pages work under any path that a proxy gives them.
_HERE = Mount(".")

_log = logging.getLogger("wal_gateway")


class LinkPages:
    """An ASGI app. `prefix` is the base URL's path, which a proxy may or may not have taken off.

    It has no cookie, so a request from another site can do nothing without the link itself.
    """

    def __init__(self, store: Store, prefix: str = "") -> None:
        self._store, self._prefix = store, prefix.rstrip("/")
        self._threads = ThreadPoolExecutor(2, "wal-gateway-links")
        self._requests = 0
        self.router = Router(
            [
                self._route("/", lambda _: _HERE.page("link_open"), "GET"),
                self._route("/request", self._show, "POST"),
                self._route("/answer", self._answer, "POST"),
                *(self._route(f"/static/{name}", _file(name), "GET") for name in _STATIC),
                self._route("/{anything:path}", _no_page, "GET", "POST"),
            ]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith(f"{self._prefix}/"):
            scope = {**scope, "path": scope["path"].removeprefix(self._prefix)}
        await self.router(scope, receive, send)

    def _route(self, path: str, handler: _Handler, *methods: str) -> Route:
        async def endpoint(request: Request) -> Response:
            response = await self._respond(request, handler)
            response.headers.update(_HEADERS)
            return response

        return Route(path, endpoint, methods=methods)

    async def _respond(self, request: Request, handler: _Handler) -> Response:
        try:
            form = await security.read_form(request) if request.method == "POST" else {}
            return await self._on_a_thread(handler, form)
        except DeadLink as error:
            return _dead(error, "This link does not work")
        except Refused as error:
            return _ending(error.status, "That cannot be done", str(error))
        except LogUnavailable as error:
            _log.warning("A link's page cannot reach the log: %s", error)
            return _ending(503, "Not available just now", "Open the link again in a moment.")
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception:
            _log.exception("A link's page failed.")
            return _ending(500, "Something went wrong", "Tell whoever runs the gateway.")

    async def _on_a_thread(self, handler: _Handler, form: Mapping[str, str]) -> Response:
        if self._requests >= _MAX_REQUESTS:
            raise Refused(503, "Too many requests are waiting. Try again in a moment.")
        self._requests += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, handler, form)
        finally:
            self._requests -= 1

    def _show(self, form: Mapping[str, str], refusal: str | None = None) -> Response:
        link = open_link(self._store, form.get("link", ""))
        found = self._as_holder(link).ask(request_detail, action_id=link.action_id, by=link.name)
        shown: dict[str, Any] = {"request": found, "name": link.name, "secret": link.secret}
        status, typed = (409, form) if refusal else (200, {})
        return _HERE.page("approver_request", status, refusal=refusal, typed=typed, **shown)

    def _answer(self, form: Mapping[str, str]) -> Response:
        try:
            return self._record(form)
        except DeadLink as error:
            return _dead(error, "This answer was not recorded")

    def _record(self, form: Mapping[str, str]) -> Response:
        link = open_link(self._store, form.get("link", ""))
        try:
            is_approval, reason, message = read_answer(form)
            answer = Answer(
                link.action_id,
                "approved" if is_approval else "rejected",
                link.name,
                reason,
                version=link.version,
                message=message,
                given_as="link",
            )
            run_sync(Authority(self._store).answer(answer, SYNC))
        except LogUnavailable:
            raise
        except GatewayError as error:
            return self._show(form, str(error))
        if not is_approval:
            return _ending(200, "Rejected", "The call will not run. You can close this page.")
        state = self._as_holder(link).ask(answer_state, action_id=link.action_id)
        if state.standing == "waiting":
            sequel = "The call runs only if another person approves it too."
            return _ending(200, "Your approval is recorded", sequel)
        return _ending(200, "Approved", "The call may now run, once. You can close this page.")

    def _as_holder(self, link: Link) -> LocalQueries:
        return LocalQueries(self._store, link.name, is_approver=True)


def _ending(status: int, heading: str, message: str) -> Response:
    return _HERE.page("approver_notice", status, heading=heading, message=message, code=status)


def _dead(error: DeadLink, heading: str) -> Response:
    return _ending(403 if isinstance(error, ForgedLink) else 410, heading, str(error))


def _no_page(form: Mapping[str, str]) -> Response:
    raise Refused(404, "There is no such page. Open the link in your message again.")


def _file(name: str) -> _Handler:
    content = (importlib.resources.files(__package__) / "static" / name).read_bytes()
    return lambda _: Response(content, media_type=_STATIC[name])
