"""The consumers that send notices, in a process that holds the store."""

import functools
import hmac
from collections.abc import Mapping
from typing import Protocol, Self

import attrs

from wal_gateway.authority.delivery_messages import Attempted, Delivery, Take, Taken
from wal_gateway.authority.embedded import Authority
from wal_gateway.authority.triggers import Trigger
from wal_gateway.io_mode import IOMode
from wal_gateway.notify import notices, public_urls
from wal_gateway.notify.consumer import Consumer, Subscription, stop_all
from wal_gateway.notify.notices import Notice
from wal_gateway.notify.receivers import Receiver
from wal_gateway.store import View


class Personal(Protocol):
    """Tells people of a request one by one. Each delivery is retried alone, and none is folded."""

    def recipients(self, view: View, trigger: Trigger) -> list[str]:
        """The names of those to tell of a new request. They are recorded."""

    def send(self, notice: Notice, trigger: Trigger, recipient: str) -> None:
        """Raises to be tried again."""


@attrs.frozen
class _PersonalLedger:
    authority: Authority
    personal: Personal

    async def take(self, request: Take, io_mode: IOMode) -> Taken:
        return await self.authority.take(request, io_mode, self.personal.recipients)

    async def attempted(self, report: Attempted, io_mode: IOMode) -> None:
        await self.authority.attempted(report, io_mode)


class Notifier:
    """Each receiver has its own cursor and thread, so a dead one holds up no other."""

    def __init__(
        self,
        authority: Authority,
        owner: str,
        receivers: Mapping[str, Receiver],
        *,
        personal: Personal | None = None,
        console_url: str | None = None,
    ) -> None:
        self._store, self._console_url = authority.store, public_urls.console_url(console_url)
        self.consumers: list[Consumer] = []
        key = self._store.keys().derive("receivers")
        for url, receiver in receivers.items():
            digest = hmac.new(key, url.encode(errors="replace"), "sha256").hexdigest()
            send = functools.partial(self._send, receiver)
            subscription = Subscription(f"{receiver.service}-{digest[:8]}", "notices", send)
            self.consumers.append(Consumer(authority, owner, subscription))
        if personal is not None:
            send = functools.partial(self._send_to_person, personal)
            ledger = _PersonalLedger(authority, personal)
            self.consumers.append(Consumer(ledger, owner, Subscription("people", "requests", send)))

    def __enter__(self) -> Self:
        for consumer in self.consumers:
            consumer.start()
        return self

    def __exit__(self, *_: object) -> None:
        stop_all(self.consumers)

    def _send(self, receiver: Receiver, delivery: Delivery) -> None:
        if notice := self._notice(delivery):
            receiver.send(notice)

    def _send_to_person(self, personal: Personal, delivery: Delivery) -> None:
        if notice := self._notice(delivery):
            personal.send(notice, Trigger.parse(delivery.triggers[0]), delivery.recipient or "")

    def _notice(self, delivery: Delivery) -> Notice | None:
        triggers = [Trigger.parse(each) for each in delivery.triggers]
        with self._store.read() as view:
            return notices.of_triggers(view, self._store.log_id, triggers, self._console_url)
