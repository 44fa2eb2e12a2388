"""The searches that the indexes answer."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from wal_gateway.records.holds import Side
from wal_gateway.records.states import MAY_HAVE_APPLIED, Phase
from wal_gateway.store.index import rows
from wal_gateway.store.index.cache import RowCache
from wal_gateway.store.index.rows import ActionRow, EntryRow, RunRow
from wal_gateway.store.schema import RUNS
from wal_gateway.store.sql import MAX_INTEGER, Glob, column, placeholders, scalar


def _equal_to(call: Side) -> tuple[str, tuple[Any, ...]]:
    prints = [bytes.fromhex(digest) for digest in sorted(call.digests.equal)]
    clause = (
        f"WHERE fingerprint IN {placeholders(prints)} AND tool IN {placeholders(call.tools)} "
        f"AND principal = ? AND phase IN {MAY_HAVE_APPLIED}"
    )
    return clause, (*prints, *call.tools, call.principal)


# With a digest, it marks where that policy was last loaded again after another.
RETURNED_POLICY = "returned policy:"


class Index(RowCache):
    def actions_between(self, first: int, last: int) -> list[ActionRow]:
        return self._select_actions("WHERE id BETWEEN ? AND ? ORDER BY id", (first, last))

    def actions_dated_after(self, time: int) -> list[ActionRow]:
        return self._select_actions("WHERE changed_at > ?1 OR created_at > ?1", (time,))

    def filed(self, slot: bytes, now: int) -> Iterator[int]:
        """The actions in one slot of the index of holds, from the one that lapses last."""
        found = self.holds.between((slot, now, MAX_INTEGER), (slot, MAX_INTEGER, MAX_INTEGER))
        return (link.key[2] for link in found)

    def has_filed(self, digest: str, now: int = 0) -> bool:
        slot, until, _ = self.holds.at_most((digest.encode(), MAX_INTEGER, MAX_INTEGER)).key
        return bool(slot == digest.encode() and until > now)

    def has_seen(self, digests: Collection[str]) -> bool:
        """False if no action has arguments with any of these digests, whatever its tool."""
        prints = list(map(bytes.fromhex, digests))
        # Pending rows are searched here, so that a batch of different calls is written at once.
        for action in self._new_actions.values():
            if action.fingerprint in prints or action.loose_fingerprint in prints:
                return True
        among = placeholders(prints)
        query = (
            f"SELECT 1 FROM actions WHERE fingerprint IN {among} "
            f"UNION ALL SELECT 1 FROM actions WHERE loose_fingerprint IN {among} LIMIT 1"
        )
        return bool(scalar(self.db, query, *prints, *prints)) or any(map(self.has_filed, digests))

    def actions_of(self, entry: EntryRow, most: int) -> list[ActionRow]:
        clause = "WHERE run_id = ? AND id > ? AND entry = ? ORDER BY id LIMIT ?"
        made = self._select_actions(clause, (entry.run_id, entry.id, entry.id, most))
        return [*map(self.action, entry.adopted), *made]

    def newest_in_entries(
        self,
        condition: str,
        parameters: Sequence[Any],
        digests: Collection[str],
        tools: Sequence[str],
        phases: tuple[Phase, ...],
    ) -> list[ActionRow]:
        """The newest action with each digest, in each entry that meets the condition."""
        if not scalar(self.db, f"SELECT 1 FROM entries WHERE {condition} LIMIT 1", *parameters):
            return []
        self._flush_actions()
        found: set[int | None] = set()
        for field in ("fingerprint", "loose_fingerprint"):
            query = (
                f"SELECT (SELECT max(id) FROM actions WHERE {field} = ? AND entry = e.id "
                f"AND tool IN {placeholders(tools)} AND phase IN {phases}) "
                f"FROM entries e WHERE {condition}"
            )
            for digest in digests:
                found.update(column(self.db, query, bytes.fromhex(digest), *tools, *parameters))
        return [self.action(action_id) for action_id in found if action_id is not None]

    def earlier_call(self, call: Side, rerun: EntryRow, since: int, skip: int) -> ActionRow | None:
        """The first call after `skip` others that a rerun is making again, if there is one."""
        matching, parameters = _equal_to(call)
        clause = matching + " AND entry IN (SELECT id FROM entries WHERE root = ? AND id < ?)"
        among: tuple[Any, ...] = (rerun.root, rerun.id)
        if not self._select_actions(f"{clause} LIMIT 1", (*parameters, *among)):
            clause = matching + (
                " AND changed_at > ? AND entry IN (SELECT id FROM entries "
                "WHERE principal = ? AND state = 'cut_off' AND left_at > ? AND id < ?)"
            )
            among = (since, call.principal, since, rerun.id)
        clause += " ORDER BY id LIMIT 1 OFFSET ?"
        return next(iter(self._select_actions(clause, (*parameters, *among, skip))), None)

    def later_twin(self, call: Side, action: ActionRow) -> ActionRow | None:
        matching, parameters = _equal_to(call)
        found = self._select_actions(f"{matching} AND id > ? LIMIT 1", (*parameters, action.id))
        return next(iter(found), None)

    def rejected_twins(self, action: ActionRow) -> list[ActionRow]:
        """Earlier actions with its arguments, or with other free text, newest first."""
        found: dict[int, ActionRow] = {}
        for name in ("fingerprint", "loose_fingerprint"):
            if (digest := getattr(action, name)) is not None:
                # A tool without arguments has as many twins as calls, so only the last are read.
                last = f"SELECT id FROM actions WHERE {name} = ? ORDER BY entry DESC LIMIT 1000"
                clause = f"WHERE id IN ({last}) AND id < ? AND tool = ? AND phase = 'rejected'"
                twins = self._select_actions(clause, (digest, action.id, action.tool))
                found |= {twin.id: twin for twin in twins}
        return sorted(found.values(), key=lambda twin: -twin.id)

    def has_other_wording(self, action: ActionRow, root: str) -> bool:
        """Whether a tree of runs has made this call with another free text as well."""
        clause = (
            "WHERE loose_fingerprint = ? AND entry IN (SELECT id FROM entries WHERE root = ?) "
            f"AND fingerprint <> ? AND tool = ? AND phase IN {MAY_HAVE_APPLIED} LIMIT 1"
        )
        outline = action.loose_fingerprint or action.fingerprint
        return bool(self._select_actions(clause, (outline, root, action.fingerprint, action.tool)))

    def held_by(self, owner: str, request: str) -> list[ActionRow]:
        """The open actions that this request holds, or held last."""
        clause = f"WHERE watch > 0 AND watch = {rows.OPEN} AND owner = ? AND request = ?"
        return self._select_actions(clause, (owner, request))

    def watched(self, watch: int, owner: str | None = None) -> list[ActionRow]:
        clause = "WHERE watch > 0 AND watch = ?"
        if owner is None:
            found = self._select_actions(clause, (watch,))
        else:
            found = self._select_actions(clause + " AND owner = ?", (watch, owner))
        return sorted(found, key=lambda action: action.id)

    def unsettled_between(self, first: int, last: int) -> dict[int, object]:
        """The stored state of each action that is open or unsettled, for comparing."""
        self._flush_actions()
        # `id + 0` has the query use the index of watched actions, which are few.
        found = self.db.execute(
            "SELECT id, phase, detail FROM actions WHERE watch > 0 "
            f"AND watch IN ({rows.OPEN}, {rows.UNSETTLED}) AND id + 0 BETWEEN ? AND ?",
            (first, last),
        )
        return {action_id: state for action_id, *state in found.fetchall()}

    def action_ids(
        self,
        *,
        run_id: str | None = None,
        principal: str | None = None,
        tool: str | None = None,
        phases: Collection[Phase] | None = None,
        disposition: str | None = None,
        since: int | None = None,
        until: int | None = None,
        before_id: int | None = None,
        newest: int | None = None,
    ) -> list[int]:
        """Ids in order, of the `newest` matches or of all. `tool` is a glob."""
        if phases is not None and not phases:
            return []
        self._flush_actions()
        tests = {
            "run_id = ?": run_id,
            "principal = ?": principal,
            "tool GLOB ?": None if tool is None else Glob(tool),
            "id < ?": None if before_id is None else max(0, min(before_id, MAX_INTEGER)),
            "disposition = ?": disposition,
            "created_at >= ?": since,
            "created_at < ?": until,
        }
        conditions = [test for test, value in tests.items() if value is not None]
        parameters = [value for value in tests.values() if value is not None]
        if phases is not None:
            conditions.append(f"phase IN {placeholders(phases)}")
            parameters.extend(phases)
        query = f"SELECT id FROM actions WHERE {' AND '.join(conditions) or 'TRUE'} "
        most = MAX_INTEGER if newest is None else newest
        return column(self.db, query + "ORDER BY id DESC LIMIT ?", *parameters, most)[::-1]

    def tool_names(self) -> list[str]:
        self._flush_actions()
        return sorted(column(self.db, "SELECT DISTINCT tool FROM actions"))

    def actions_of_tool(self, tool: str, after: int, most: int) -> list[ActionRow]:
        clause = "WHERE tool = ? AND id > ? ORDER BY id LIMIT ?"
        return self._select_actions(clause, (tool, after, most))

    def phase_counts(self) -> dict[Phase, int]:
        self._flush_actions()
        query = "SELECT phase, count(*) FROM actions GROUP BY phase"
        return dict(self.db.execute(query).fetchall())

    def runs_between(self, first: str, last: str) -> list[RunRow]:
        found = RUNS.select(self.db, "WHERE id BETWEEN ? AND ?", (first, last))
        return [self._runs.setdefault(run.id, run) for run in found]

    def run_and_descendants(self, run: RunRow) -> list[str]:
        tree = RUNS.select(self.db, "WHERE root = ?", (run.root,))
        return [run.id, *(other.id for other in tree if run.id in other.ancestors)]

    def runs_under(self, principal: str) -> set[str]:
        """A principal's runs, and the runs inside them."""
        clause = "WHERE root IN (SELECT root FROM entries WHERE principal = ?)"
        trees = RUNS.select(self.db, clause, (principal,))
        return {run.id for run in trees if principal in (run.principal, *run.outer_principals)}

    def context_refs(self, run: RunRow) -> list[int]:
        """What has entered the run's context since its last intent."""
        if run.last_context <= run.last_intent:
            return list(run.new_results)
        query = "SELECT seq FROM contexts WHERE run_id = ? AND trusted IN (0, 1) AND seq > ?"
        return sorted([*run.new_results, *column(self.db, query, run.id, run.last_intent)])

    def trusted_contexts(self, run_id: str, after: int = 0, most: int | None = None) -> list[int]:
        query = "SELECT seq FROM contexts WHERE run_id = ? AND trusted = 1 AND seq > ? "
        return column(self.db, query + "ORDER BY seq LIMIT ?", run_id, after, most or MAX_INTEGER)

    def open_entries(self, owner: str, request: str | None = None) -> list[EntryRow]:
        clause = "WHERE state = 'open' AND owner = ?"
        if request is None:
            return sorted(self._select_entries(clause, (owner,)), key=lambda entry: entry.id)
        return self._select_entries(clause + " AND request = ?", (owner, request))

    def has_open_entry(self, root: str) -> bool:
        query = "SELECT 1 FROM entries WHERE root = ? AND state = 'open' LIMIT 1"
        return bool(scalar(self.db, query, root))

    def entries_between(self, first: int, last: int) -> list[EntryRow]:
        return self._select_entries("WHERE id BETWEEN ? AND ?", (first, last))

    def child_entries(self, entry: EntryRow) -> list[EntryRow]:
        return self._select_entries("WHERE parent = ?", (entry.id,))

    def entries_left_after(self, time: int) -> list[EntryRow]:
        return self._select_entries("WHERE left_at > ?", (time,))

    def unreported_entries(self) -> list[EntryRow]:
        return self._select_entries("WHERE unreported = 1 ORDER BY id", ())

    def latest_policies(self, most: int = 2**31 - 1) -> list[str]:
        """Their digests, from the one that was last loaded, for the first time or again."""
        query = "SELECT digest, seq FROM policies ORDER BY seq DESC LIMIT ?"
        loaded = dict(self.db.execute(query, (most,)).fetchall()) | self.marks_with(RETURNED_POLICY)
        return sorted(loaded, key=loaded.__getitem__, reverse=True)[:most]

    def policy_seq(self, digest: str) -> int | None:
        """The record whose payload is the text of the policy with this digest."""
        found = self.db.execute("SELECT seq FROM policies WHERE digest = ?", (digest,)).fetchall()
        return next((seq for (seq,) in found), None)
