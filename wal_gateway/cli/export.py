"""`wal-gateway export`."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from wal_gateway.cli import options as o
from wal_gateway.cli import output

if TYPE_CHECKING:
    from wal_gateway.audit.problems import Progress
    from wal_gateway.queries import QueryClient


def export(common: o.Common) -> None:
    """Write the records to standard output, one a line, as stored. They hold no payload."""
    with common.open_queries() as queries, output.progress("Exporting") as report:
        sys.stdout.buffer.writelines(exported(queries, report))
    sys.stdout.buffer.flush()


def exported(queries: "QueryClient", report: "Progress") -> Iterator[bytes]:
    """Lines of records, up to the log's size when the first page was read."""
    from wal_gateway.queries.audit import records

    page = queries.ask(records)
    size = page.size
    while page.records:
        wanted = len(page.records) - max(page.next - size, 0)
        yield "\n".join([*page.records[:wanted], ""]).encode("latin-1")
        report(min(page.next, size), size)
        if page.next >= size:
            return
        page = queries.ask(records, after=page.next)
