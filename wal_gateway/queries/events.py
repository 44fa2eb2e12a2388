"""Events, metrics and provenance."""

from wal_gateway.observe import event_pages
from wal_gateway.queries import control, counters, provenance, run_tree
from wal_gateway.queries.catalog import Query

QUERIES = {
    "metrics": Query(control.metrics, "observer"),
    "activity": Query(counters.activity, "observer"),
    "newest_event": Query(control.newest_event, "observer"),
    "list_observability_events": Query(control.list_observability_events, "observer"),
    "policy_audit": Query(control.policy_audit, "observer"),
    "list_named_events": Query(control.list_named_events),
    "pseudonym": Query(event_pages.look_up),
    "trace": Query(provenance.trace),
    "tree": Query(run_tree.tree),
}
