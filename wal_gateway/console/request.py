"""A request as a page reads it, and the responses that a page can give."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode

import attrs
from starlette.responses import HTMLResponse, RedirectResponse, Response

from wal_gateway.console.indexer import Indexer
from wal_gateway.console.render import TEMPLATES
from wal_gateway.console.sessions import Viewer
from wal_gateway.observe.metrics import Metrics
from wal_gateway.queries import action_status, halts
from wal_gateway.service.limits import Refused

_LAST_SECOND = datetime.datetime(9999, 1, 1, tzinfo=datetime.UTC).timestamp()


@attrs.frozen
class Mount:
    """Where the console is mounted."""

    base: str

    def url(self, path: str, /, **query: object) -> str:
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return self.base + path + (f"?{urlencode(given, errors='replace')}" if given else "")

    def html(self, template: str, /, **values: Any) -> str:
        return TEMPLATES.get_template(f"{template}.html").render(values, url=self.url)

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        return HTMLResponse(self.html(template, **values), status)

    def redirect(self, path: str, /, **query: object) -> Response:
        return RedirectResponse(self.url(path, **query), 303)


@attrs.frozen
class PageRequest(Mount):
    viewer: Viewer
    # The query, the form and the path's parameters.
    given: Mapping[str, str]
    indexer: Indexer
    metrics: Callable[[], Metrics] | None

    def html(self, template: str, /, **values: Any) -> str:
        return super().html(template, viewer=self.viewer, given=self.given, **values)

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        if "waiting" not in values:
            values["waiting"] = self.viewer.ask(action_status.waiting)
        if values["waiting"] is not None:  # else the log may be what failed
            values["halted"] = self.halted()
        return super().page(template, status, **values)

    def halted(self) -> list[halts.Halt] | int:
        """An observer learns only how many halts there are."""
        if self.viewer.is_operator:
            return self.viewer.ask(halts.list_halts)
        return self.viewer.ask(halts.count_halts) if self.viewer.role == "observer" else 0

    def text(self, name: str) -> str:
        return self.given.get(name, "").strip()

    def number(self, name: str) -> int:
        """0 if it was not given."""
        return whole_number(self.text(name) or "0")

    def time(self, name: str) -> int | None:
        """In microseconds. A time without a zone is UTC."""
        if not (text := self.text(name)):
            return None
        try:
            moment = datetime.datetime.fromisoformat(text)
        except ValueError:
            raise Refused(400, f"Give {name} as a time such as 2026-03-01T14:30.") from None
        seconds = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
        return round(min(max(seconds, 0), _LAST_SECOND) * 1e6)


def whole_number(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise Refused(400, "This address has something else where a number belongs. Check it.")
    return int(text)
