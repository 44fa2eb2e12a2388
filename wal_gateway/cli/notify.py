"""`wal-gateway notify`."""

import contextlib
import os
import signal
import threading
from typing import TYPE_CHECKING, Annotated

from wal_gateway.cli import links
from wal_gateway.cli import options as o
from wal_gateway.cli.output import say
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.queries.consumers import ConsumerStatus

URLS_HELP = "A webhook, an Apprise URL or env:NAME. [default: $WAL_GATEWAY_NOTIFY]"


def notify(
    common: o.Common,
    urls: Annotated[list[str] | None, o.argument("URL", URLS_HELP)] = None,
    forget: Annotated[
        str | None, o.option("NAME", "Drop a consumer that `status` lists, with all that it owes.")
    ] = None,
    by: o.By = None,
    console_url: links.ConsoleUrl = None,
    link_url: links.LinkUrl = None,
    link_mail: links.LinkMailUrl = None,
    link_listen: links.LinkListen = None,
    tls_cert: Annotated[str | None, o.option("FILE", "The links' certificate chain.")] = None,
    tls_key: Annotated[str | None, o.option("FILE", "Its private key, as PEM.")] = None,
    insecure: Annotated[bool, o.flag("--insecure", "Allow plain HTTP beyond loopback.")] = False,
) -> None:
    """Send notices of requests, stuck actions, a stale policy and halts, until it is stopped."""
    from wal_gateway.authority.embedded import Authority
    from wal_gateway.notify.notifier import Notifier
    from wal_gateway.notify.receivers import receivers, urls_in_environment
    from wal_gateway.queries import consumers

    if forget is not None:
        if urls:
            raise GatewayError("--forget goes without a URL. Give the name that `status` shows.")
        dropped = common.ask(consumers.forget_consumer, name=forget, by=o.operator(by))
        common.print(dropped, lambda it: say(f"Forgot {it.name}, which owed {it.owed}."))
        return
    found = receivers(urls or urls_in_environment())
    linking, tls = links.Links(link_url, link_mail, link_listen), links.tls_files(tls_cert, tls_key)
    if not (found or linking.url):
        raise GatewayError("Give a URL to notify, or put some in WAL_GATEWAY_NOTIFY.")
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    owner = f"notify-{os.urandom(8).hex()}"
    with (
        contextlib.closing(Authority(common.open_store())) as authority,
        linking.serving(authority.store, tls, insecure=insecure) as mail,
        Notifier(authority, owner, found, personal=mail, console_url=console_url) as notifier,
    ):
        say(f"Notifying {', '.join(each.subscription.name for each in notifier.consumers)}")
        while not stopping.wait(0.5):  # on Windows, Ctrl-C does not cut a wait short
            pass


def print_consumer(it: "ConsumerStatus") -> None:
    if it.stalled:
        say(
            f"No process is delivering to {it.name}, which has waited since {it.waiting_since}. "
            f"Start one, or run `wal-gateway notify --forget {it.name}`.",
            colour="red",
        )
    elif it.failing:
        say(
            f"Deliveries to {it.name} are failing ({it.error}), and will be tried again. It is "
            f"owed {it.owed}, since {it.waiting_since}.",
            colour="red",
        )
    else:
        say(f"Deliveries to {it.name} have reached record {it.through:,}, with {it.owed} owed.")
    for each in it.overdue:
        say(
            f"{it.name} has been busy with action {each.action_id} since {each.since}. If it "
            "hangs, restart its process, and it will be tried again.",
            colour="red",
        )
