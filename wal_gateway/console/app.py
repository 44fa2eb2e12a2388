"""The console's routes, and what stands between a request and its page."""

import asyncio
import importlib.resources
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from wal_gateway.console import (
    action_list,
    approvals,
    approver,
    details,
    halts,
    health,
    inbox,
    security,
)
from wal_gateway.console.indexer import Indexer
from wal_gateway.console.request import Mount, PageRequest
from wal_gateway.console.sessions import LinkSession, Sessions, TokenSessions
from wal_gateway.errors import GatewayError, LogUnavailable, NotInLog
from wal_gateway.gateway.names import operator_name
from wal_gateway.observe.content_hashes import hashes_of_data
from wal_gateway.observe.metrics import Metrics
from wal_gateway.service.limits import Refused
from wal_gateway.service.tokens import BadToken, Tokens
from wal_gateway.store import Store

Page = Callable[[PageRequest], Response]
_Handler = Callable[[Request, Mount, Mapping[str, str]], Response]

_PAGES: dict[str, Page] = {
    "/": inbox.inbox,
    "/pulse": inbox.pulse,
    "/cards/{id}": inbox.card,
    "/actions": action_list.actions,
    "/actions.csv": action_list.download,
    "/actions/{id}": details.action,
    "/actions/{id}/change": inbox.change,
    "/resolve": approvals.several,
    "/actions/{id}/values": details.whole_values,
    "/runs": details.runs,
    "/run": details.run,
    "/content/{seq}": details.content,
    "/find": details.find,
    "/events": health.events,
    "/health": health.health,
    "/halts": halts.page,
    "/halts/banner": halts.banner,
}
# An approver gets these in place of an operator's pages, and no other page at all.
_FOR_APPROVERS: dict[Page, Page] = {
    _PAGES["/"]: approver.requests,
    _PAGES["/actions/{id}"]: approver.one_request,
    approvals.answer: approver.answer,
}
_STATIC = {
    "approver.css": "text/css",
    "console.css": "text/css",
    "console.js": "text/javascript",
    "halts.js": "text/javascript",
    "find.js": "text/javascript",
    "times.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_FIND_FILE = "/find/file"
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
_MAX_REQUESTS = 256

_log = logging.getLogger("wal_gateway")


class Console:
    """An ASGI app, to run alone or to mount. It answers to loopback's names and to `hosts`.

    With `tokens`, observers and operators sign in with theirs. Without, `start_path` signs in one
    operator, named `by` or else as the OS user. `metrics` gives those that the log does not hold.
    """

    def __init__(
        self,
        store: Store,
        *,
        tokens: Tokens | None = None,
        hosts: Sequence[str] = (),
        metrics: Callable[[], Metrics] | None = None,
        by: str | None = None,
    ) -> None:
        self._sessions: Sessions
        if tokens is None:
            link = LinkSession(store, operator_name(by))
            self._sessions, self.start_path = link, f"/sign-in?code={link.code}"
        else:
            self._sessions, self.start_path = TokenSessions(store, tokens), "/"
        self._metrics, self._takes_tokens = metrics, tokens is not None
        self._hosts = security.known_hosts(hosts)
        self._indexer = Indexer(store)
        # Apart from the service's own threads, so that no page can hold up a call or a lease.
        self._threads = ThreadPoolExecutor(4, "wal-gateway-console")
        self._requests = 0
        self._router = Router(
            [
                *(self._route(path, self._signed_in(page)) for path, page in _PAGES.items()),
                self._route("/actions/{id}", self._signed_in(approvals.answer), "POST"),
                self._route("/halts", self._signed_in(halts.change), "POST"),
                self._route(_FIND_FILE, self._signed_in(details.find_file), "POST"),
                self._route("/resolve", self._signed_in(approvals.resolve_several), "POST"),
                self._route("/sign-in", self._sign_in, "GET", "POST"),
                self._route("/sign-out", self._sign_out, "POST"),
                *(self._route(f"/static/{name}", _file(name)) for name in _STATIC),
                self._route("/{anything:path}", self._signed_in(_no_page), "GET", "POST"),
            ]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)

    def _route(self, path: str, handler: _Handler, *methods: str) -> Route:
        async def endpoint(request: Request) -> Response:
            response = await self._respond(request, handler)
            response.headers.update(security.HEADERS)
            return response

        return Route(path, endpoint, methods=methods or ["GET"])

    async def _respond(self, request: Request, handler: _Handler) -> Response:
        mount = Mount(request.scope.get("root_path", ""))
        self._requests += 1
        form: Mapping[str, str] = {}
        try:
            security.check_host(request, self._hosts)
            if self._requests > _MAX_REQUESTS:
                raise Refused(503, "Too many requests are waiting. Try again in a moment.")
            given = dict(request.query_params)
            if request.method == "POST":
                security.check_origin(request)
                is_file = request.url.path == mount.base + _FIND_FILE
                form = given = await (self._read_file if is_file else security.read_form)(request)
            return await asyncio.get_running_loop().run_in_executor(
                self._threads, handler, request, mount, given | request.path_params
            )
        except BadToken as error:
            is_page = request.method == "GET" and not request.url.path.endswith("/sign-in")
            here = f"{request.url.path.removeprefix(mount.base)}?{request.url.query}".rstrip("?")
            return self._sign_in_page(mount, str(error), here if is_page else "/", form)
        except Refused as error:
            if error.status == 421:  # a page's style sheet would be refused too
                return PlainTextResponse(str(error), 421)
            return _problem(mount, error.status, str(error))
        except LogUnavailable as error:
            _log.warning("The console cannot read the log: %s", error)
            return _problem(mount, 503, _UNAVAILABLE, form)
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception:
            _log.exception("A page of the console failed.")
            return _problem(mount, 500, "The console failed. Its standard error says how.", form)
        finally:
            self._requests -= 1

    async def _read_file(self, request: Request) -> dict[str, str]:
        """Gives its hashes. Only an operator may have the console hold so much."""
        run, cookie = asyncio.get_running_loop().run_in_executor, self._sessions.cookie_name
        viewer = await run(self._threads, self._sessions.viewer, request.cookies.get(cookie, ""))
        viewer.require_operator()
        data = await security.read_body(request, details.MAX_FILE_BYTES, details.FILE_TOO_LARGE)
        return {"hashes": " ".join(await run(self._threads, hashes_of_data, data))}

    def _signed_in(self, page: Page) -> _Handler:
        def handle(request: Request, mount: Mount, given: Mapping[str, str]) -> Response:
            viewer = self._sessions.viewer(request.cookies.get(self._sessions.cookie_name, ""))
            page_request = PageRequest(mount.base, viewer, given, self._indexer, self._metrics)
            try:
                if viewer.is_approver:
                    return approver.serve(_FOR_APPROVERS.get(page), page_request)
                return page(page_request)
            except Refused as error:
                return _problem(page_request, error.status, str(error))
            except LogUnavailable as error:
                if not viewer.is_operator:  # the cause may name a file, a host or an archive
                    raise
                return _problem(page_request, 503, str(error), given)
            except GatewayError as error:
                return _problem(
                    page_request, 404 if isinstance(error, NotInLog) else 400, str(error)
                )

        return handle

    def _sign_in(self, request: Request, mount: Mount, given: Mapping[str, str]) -> Response:
        # A token is never taken from an address, which browsers and proxies keep.
        method, field = ("POST", "token") if self._takes_tokens else ("GET", "code")
        onward = given["next"] if _OWN_PATH.fullmatch(given.get("next", "")) else "/"
        response = mount.redirect(onward)
        if request.method != method or field not in given:
            return response
        try:
            cookie = self._sessions.begin(given[field].strip())
        except BadToken as error:
            if not self._takes_tokens and self._sessions.cookie_name in request.cookies:
                return response  # the browser that used the link has opened it again
            return self._sign_in_page(mount, str(error), onward)
        response.set_cookie(
            self._sessions.cookie_name,
            cookie,
            path=mount.base or "/",
            secure=request.headers.get("origin", "").startswith("https:"),
            httponly=True,
            samesite="lax",
        )
        return response

    def _sign_out(self, request: Request, mount: Mount, given: Mapping[str, str]) -> Response:
        response = mount.redirect("/")
        response.delete_cookie(self._sessions.cookie_name, mount.base or "/")
        return response

    def _sign_in_page(
        self, mount: Mount, problem: str, onward: str, unsent: Mapping[str, str] | None = None
    ) -> Response:
        return mount.page(
            "sign_in",
            401,
            unsent=unsent or {},
            problem=problem,
            onward=onward,
            takes_tokens=self._takes_tokens,
        )


_UNAVAILABLE = (
    "The log cannot be read just now. Try again in a moment; the console's standard error names "
    "the cause."
)


def _problem(
    mount: Mount, status: int, message: str, unsent: Mapping[str, str] | None = None
) -> Response:
    """It asks the log nothing, since the log may be what failed."""
    return mount.page(
        "problem", status, code=status, message=message, unsent=unsent or {}, waiting=None
    )


def _no_page(request: PageRequest) -> Response:
    raise Refused(404, "The console has no such page. Check the address.")


def _file(name: str) -> _Handler:
    content = (importlib.resources.files(__package__) / "static" / name).read_bytes()
    return lambda *_: Response(content, media_type=_STATIC[name])
