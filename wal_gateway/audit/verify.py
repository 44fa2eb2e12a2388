"""Checking a log: its chain, its archives, its payloads, and its indexes against its records."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from wal_gateway.audit.chain import Chain
from wal_gateway.audit.offline import require_checkpoints, summary
from wal_gateway.audit.payloads import PayloadCheck
from wal_gateway.audit.problems import Problem, Progress, bad_record, unreported
from wal_gateway.audit.scan import walk
from wal_gateway.audit.signed_notes import Checkpoint, Verifier
from wal_gateway.errors import LogUnavailable
from wal_gateway.records.keys import Keys
from wal_gateway.store import Store
from wal_gateway.store.index.checksums import DamagedIndex
from wal_gateway.store.keyfile import MissingKeys
from wal_gateway.store.rebuild import Rebuilt

_REPORTED_EVERY = 1000


def verify(
    store: Store,
    progress: Progress = unreported,
    checkpoints: Sequence[Checkpoint] = (),
    verifiers: Sequence[Verifier] = (),
) -> dict[str, Any]:
    """Raises `Problem` for the first fault. It changes nothing, and reads no cache."""
    require_checkpoints(checkpoints, verifiers)
    chain, archive = Chain(checkpoints), store.archive.uncached()
    keys, wrong_keys = _keys(store)
    with _as_problem(), store.read() as view, contextlib.closing(Rebuilt(bad_record)) as rebuilt:
        payloads, total = PayloadCheck(view, archive, keys), view.last_seq()
        for record in walk(view, archive, chain):
            payloads.add(record)
            rebuilt.add(record)
            if record.seq % _REPORTED_EVERY == 0:
                progress(record.seq, total)
        chain.finish()
        for table, key in rebuilt.differences(view).items():
            where = "" if key is None else f", from its row {key!r}"
            raise Problem(
                f"The index `{table}` does not match the records{where}. The records themselves "
                "are sound, and `wal-gateway reindex` rebuilds it."
            )
        payloads.finish()
    for problem in store.file_problems():
        raise Problem(
            f"The database file is damaged: {problem}. Run `wal-gateway reindex`, or if that "
            "fails restore it from a backup."
        )
    if wrong_keys is not None:
        raise wrong_keys
    return {"checked": "log", **summary(chain), "payloads_checked": keys is not None}


@contextlib.contextmanager
def _as_problem() -> Iterator[None]:
    try:
        yield
    except DamagedIndex as damage:
        raise Problem(str(damage)) from None


def _keys(store: Store) -> tuple[Keys | None, LogUnavailable | None]:
    """Keys that do not fit are reported last, since the fault may be a change to record 1."""
    try:
        return store.keys(), None
    except MissingKeys:
        return None, None
    except LogUnavailable as error:
        return None, error
