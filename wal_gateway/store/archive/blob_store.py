"""Whole files in a folder, or at any fsspec location."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wal_gateway.errors import GatewayError
from wal_gateway.platforms import remove, replace, sync_path


class BlobStoreFailure(GatewayError):
    """Its message is only the cause, for the caller to put in a sentence of its own."""


class BlobStore:
    def __init__(self, location: str) -> None:
        self._remote: Any = None
        self._folder = os.path.expanduser(location)
        if "://" in location:
            with _explained():
                self._remote, self._folder = _file_system(location)

    def read(self, name: str) -> bytes | None:
        with _explained(), contextlib.suppress(FileNotFoundError):
            if self._remote is None:
                return Path(self._folder, name).read_bytes()
            return bytes(self._remote.cat_file(f"{self._folder}/{name}"))
        return None

    def write(self, name: str, data: bytes) -> None:
        """In a folder it is synced, and appears whole; a crash may leave NAME.*.part."""
        with _explained():
            if self._remote is None:
                _write_whole(Path(self._folder, name), data)
                return
            # Where folders are real, this makes them. It would also make a misspelt bucket.
            if not {"s3", "gs", "abfs"} & set(_protocols(self._remote)):
                self._remote.makedirs(self._folder, exist_ok=True)
            self._remote.pipe_file(f"{self._folder}/{name}", data)

    def names(self, prefix: str = "") -> list[str]:
        found: list[str] = []
        with _explained(), contextlib.suppress(FileNotFoundError):
            if self._remote is None:
                found = os.listdir(self._folder)
            else:
                self._remote.invalidate_cache()
                paths = self._remote.ls(self._folder, detail=False)
                found = [path.rpartition("/")[2] for path in paths]
        return sorted(name for name in found if name.startswith(prefix))

    def remove(self, name: str) -> None:
        with _explained(), contextlib.suppress(FileNotFoundError):
            if self._remote is None:
                remove(Path(self._folder, name))
                sync_path(Path(self._folder))
            else:
                self._remote.rm_file(f"{self._folder}/{name}")


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except GatewayError:
        raise
    except Exception as error:  # each file system has errors of its own
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise BlobStoreFailure(cause.rstrip(".")) from error


def _write_whole(path: Path, data: bytes) -> None:
    missing = [folder for folder in path.absolute().parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}.part")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    for made in (path, *missing):
        sync_path(made.parent)


def _protocols(system: Any) -> tuple[str, ...]:
    return (system.protocol,) if isinstance(system.protocol, str) else tuple(system.protocol)


def _file_system(url: str) -> tuple[Any, str]:
    try:
        from fsspec.core import url_to_fs
    except ImportError:
        raise BlobStoreFailure("a URL needs fsspec, which wal-gateway[archive] installs") from None
    system, folder = url_to_fs(url)
    return system, folder.rstrip("/")
