"""The page that places and lifts halts, and the banner that every page has while one stands."""

from starlette.responses import HTMLResponse, Response

from wal_gateway.console.request import PageRequest
from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.queries import halts


def page(request: PageRequest, refusal: str | None = None) -> Response:
    standing = request.viewer.ask(halts.list_halts)
    return request.page("halts", 400 if refusal else 200, standing=standing, refusal=refusal)


def banner(request: PageRequest) -> Response:
    return HTMLResponse(request.html("halt_banner", halted=request.halted()))


def change(request: PageRequest) -> Response:
    """A refusal leads back to the form, with what was typed still in it."""
    viewer = request.viewer
    viewer.require_operator()
    try:
        if "lift" in request.given:
            viewer.ask(halts.lift_halt, by=viewer.name, halt_id=request.number("lift"))
        else:
            scope = {name: request.text(name) or None for name in ("principal", "run_id", "tool")}
            viewer.ask(halts.halt, reason=request.text("reason"), by=viewer.name, **scope)
    except LogUnavailable:
        raise
    except GatewayError as error:
        return page(request, str(error))
    return request.redirect("/halts")
