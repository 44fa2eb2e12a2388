"""`wal-gateway metrics`."""

import sys
from typing import Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output, render
from wal_gateway.errors import GatewayError


def metrics(
    prometheus: Annotated[bool, o.flag("--prometheus", "Print Prometheus's text format.")] = False,
    *,
    common: o.Common,
) -> None:
    """Print the counts and latencies that the log proves."""
    from wal_gateway.queries import events

    if prometheus and common.json:
        raise GatewayError("Give --prometheus or --json, not both.")
    with output.progress("Indexing") as report:
        found = common.ask(events.metrics, progress=report).metrics
    if prometheus:
        from wal_gateway.observe.prometheus import exposition

        sys.stdout.buffer.write(exposition(found))
    else:
        common.print(found.to_json(), render.metrics)
