"""Writing, replacing and removing an archive's files."""

import contextlib
import os
import re
from collections.abc import Iterator

from wal_gateway.errors import GatewayError
from wal_gateway.store import Store
from wal_gateway.store.archive import segments
from wal_gateway.store.archive.blob_store import BlobStore, BlobStoreFailure

_README = b"""\
These files are the older part of a wal-gateway log. Do not rename, edit or remove them.

FIRST-LAST-TAG.jsonl.zst holds the records FIRST to LAST, one JSON object a line, after a
skippable zstd frame with a JSON header. `zstd -dc *.jsonl.zst` prints them in order, and
`wal-gateway verify THIS_FOLDER` checks them.

FIRST-LAST-TAG.payloads-N holds their arguments and results, encrypted with the log's keys.
`wal-gateway erase` replaces it by a file with a higher N.

claim.json says which copy of the log may change these files.
"""


def checked_location(given: str) -> str:
    """As the log will record it. Messages do not repeat a URL, which may hold a password."""
    location = given.strip().removeprefix("file://")
    if os.path.splitdrive(location[1:])[0].endswith(":"):  # as in file:///C:/archive
        location = location.removeprefix("/")
    is_mistyped_url = re.match(r"\w+:/(?!/)", location) and not os.path.isabs(location)
    if not location or not location.isprintable() or is_mistyped_url:
        raise GatewayError("--to takes a folder, or a URL such as s3://BUCKET/FOLDER.")
    if "://" not in location:
        return os.path.abspath(os.path.expanduser(location))
    if re.search(r"://[^/]*:[^/]*@|\?", location):
        raise GatewayError(
            "An archive's URL is recorded in the log for good, so it cannot hold a password or a "
            "query. Give credentials in the environment, or in fsspec's configuration."
        )
    if "::" in location or location.startswith("memory:"):
        raise GatewayError(
            "An archive cannot be in memory or behind a chained URL, where reading a file back "
            "would not show that it is kept. Name the storage itself."
        )
    return location.rstrip("/")


def prepare(folder: str) -> None:
    """Finds a place that cannot be written before the log has a record of it."""
    put(folder, "README.txt", _README)
    remove(folder, "README.txt.")  # what a crash in that write has left


def put(folder: str, name: str, data: bytes) -> None:
    with explained(folder):
        BlobStore(folder).write(name, data)
        if BlobStore(folder).read(name) != data:
            raise BlobStoreFailure(f"{name} did not read back as it was written")


def payloads_header(store: Store, name: str) -> dict[str, str]:
    return {"log_id": store.log_id, "segment": segments.records_file(name)}


def names(folder: str, prefix: str = "") -> list[str]:
    """A place that cannot be listed may still hold a copy, so that is an error."""
    with explained(folder):
        return BlobStore(folder).names(prefix)


def read(folder: str, name: str) -> bytes | None:
    with explained(folder):
        return BlobStore(folder).read(name)


def remove(folder: str, prefix: str, but: str | None = None) -> None:
    with explained(folder):
        blobs = BlobStore(folder)
        for name in blobs.names(prefix):
            if name != but:
                blobs.remove(name)


class ArchiveFailure(GatewayError):
    """An archive's files cannot be changed."""


@contextlib.contextmanager
def explained(folder: str) -> Iterator[None]:
    try:
        yield
    except BlobStoreFailure as failure:
        raise ArchiveFailure(
            f"The archive {folder} cannot be written: {failure}. Check that it is there and that "
            "this user may write and remove its files, then run the same command again."
        ) from failure
