"""`prove`, `erase` and `archive`, each given what it needs from the index, which is above it."""

import functools

import wal_gateway.audit.prove
import wal_gateway.retention.archive
import wal_gateway.retention.erase
from wal_gateway.queries.index.run_records import records_of_run, seqs_of_runs, update_index

prove = functools.partial(wal_gateway.audit.prove.prove, records_of_run=records_of_run)
erase = functools.partial(wal_gateway.retention.erase.erase, seqs_of_runs=seqs_of_runs)
archive = functools.partial(wal_gateway.retention.archive.archive, update_index=update_index)
