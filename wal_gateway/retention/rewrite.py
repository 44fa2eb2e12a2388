"""Replacing and removing files that an archive already has."""

from wal_gateway.records.retention_kinds import DRAFT, Archiving, Rewritten
from wal_gateway.retention import archive_files, claim
from wal_gateway.retention.batches import append
from wal_gateway.store import Store
from wal_gateway.store.archive import segments
from wal_gateway.store.archive.reader import digest_of, plain_name
from wal_gateway.store.index import retention
from wal_gateway.store.index.rows import SegmentRow


def abandon_draft(store: Store) -> None:
    """Remove the files of a segment that was begun and never recorded as whole."""
    with store.read() as view:
        seq = view.index.mark(DRAFT)
        draft = view.record(seq).body if seq else None
    if isinstance(draft, Archiving):
        for folder in store.archive.folders(draft.location):
            if archive_files.names(folder, prefix := f"{plain_name(draft.name)}."):
                claim.require(store, folder)
                archive_files.remove(folder, prefix)
        append(store, Archiving(draft.location, draft.name, abandoned=True))


def require_no_strays(store: Store) -> None:
    """A restored log does not know of later segments, which may hold what it has just erased."""
    with store.read() as view:
        known = view.index.retention.segments()
    names = {plain_name(segment.name) for segment in known}
    for folder in claim.folders_of(store):
        found = [name.partition(".payloads-") for name in archive_files.names(folder)]
        strays = [name for name, has_payloads, _ in found if has_payloads and name not in names]
        if strays:
            raise archive_files.ArchiveFailure(
                f"The archive {folder} has segments that this log does not record, such as "
                f"{strays[0]!r}, as after a restore. They may hold the same payloads. Move their "
                "files out of the archive, then run the same command again."
            )


def rewrite_payloads(store: Store, segment: SegmentRow) -> None:
    """The record comes last, so the segment stays stale until the old file is gone."""
    archive = store.archive.uncached()
    old = archive.payloads(segment)
    with store.read() as view:
        erased = view.index.retention.erased_between(segment.id, segment.last_seq)
        generation = view.last_seq()
    gone = retention.seqs_in(erased, segment.id, segment.last_seq)
    sealed = {seq: data for seq, data in old.sealed.items() if seq not in gone}
    new = segments.Payloads(sealed, retention.merged([*erased, *old.erased]))
    data = segments.pack_payloads(archive_files.payloads_header(store, segment.name), new)
    name = plain_name(segments.payloads_file(segment.name, generation))
    prefix = f"{plain_name(segment.name)}.payloads-"
    places = archive.folders(segment.location)
    folders = [folder for folder in places if archive_files.names(folder, prefix)]
    for folder in folders or [archive.folder(segment.location)]:
        claim.require(store, folder)
        archive_files.put(folder, name, data)
        archive_files.remove(folder, prefix, but=name)
    append(store, Rewritten(segment.id, generation, digest_of(data), len(sealed)))
