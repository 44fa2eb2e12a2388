"""Chat, mail and pagers, through Apprise."""

import contextlib
import contextvars
import logging
from collections.abc import Iterator

from wal_gateway.errors import GatewayError
from wal_gateway.notify.consumer import Undelivered
from wal_gateway.notify.notices import Notice

try:
    import apprise
except ModuleNotFoundError:
    raise GatewayError(
        "Notices by chat, mail or pager need Apprise. Install wal-gateway with its `notify` "
        'extra, as in: pip install ".[notify]"'
    ) from None

_is_ours = contextvars.ContextVar("is_ours", default=False)

# These loggers quote URLs and messages. What the application itself sends is still logged.
for _name in ("apprise", "urllib3.connectionpool", "urllib3.connection", "urllib3.poolmanager"):
    logging.getLogger(_name).addFilter(lambda _: not _is_ours.get())


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    token = _is_ours.set(True)
    try:
        yield
    finally:
        _is_ours.reset(token)


class Channel:
    """Raises ValueError if Apprise does not take the URL."""

    def __init__(self, url: str) -> None:
        asset = apprise.AppriseAsset(
            app_id="wal-gateway",
            app_desc="wal-gateway",
            # With either, Apprise sends from a pool of threads, which takes no work at exit.
            # Each service still has its own timeouts for connecting and reading.
            async_mode=False,
            service_timeout=0,
            interpret_emojis=False,
            image_url_mask="",
            image_url_logo="",
        )
        self._apprise = apprise.Apprise(asset=asset)
        with _unlogged():
            plugin = apprise.Apprise.instantiate(url, asset=asset)
        if plugin is None or not self._apprise.add(plugin):
            raise ValueError
        scheme = url.partition(":")[0].lower()
        self.service = "chat" if scheme == "https" else scheme

    def send(self, notice: Notice) -> None:
        self.say(notice.title, notice.text, is_urgent=notice.is_urgent)

    def say(self, title: str, text: str, *, is_urgent: bool = False) -> None:
        kind = apprise.NotifyType.FAILURE if is_urgent else apprise.NotifyType.WARNING
        with _unlogged():
            # Told that it is text, Apprise escapes it for services that take HTML or Markdown.
            result = self._apprise.notify(text, title, kind, apprise.NotifyFormat.TEXT)
        if not result:
            raise Undelivered("not accepted")
