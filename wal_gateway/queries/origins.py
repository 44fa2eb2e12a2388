"""Where the values of a call's arguments first appeared in its tree of runs."""

import collections
import contextlib
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import attrs

from wal_gateway.authority import result_search
from wal_gateway.authority.approvals import asked
from wal_gateway.errors import GatewayError
from wal_gateway.policy.result_fields import ResultFields, as_text
from wal_gateway.policy.trust import occurs_whole
from wal_gateway.queries.limit_usage import stored_policy
from wal_gateway.records import kinds, values
from wal_gateway.records.record import Record
from wal_gateway.store import View
from wal_gateway.store.index import successes
from wal_gateway.store.index.rows import ActionRow

MAX_VALUES = 50
# Of a longer run, only the newest so many calls, and so much text, are searched.
MAX_CALLS = 1000
MAX_BYTES = 4_000_000
_MAX_KEPT = 256

Kind = Literal["prompt", "context", "trusted_field", "result", "nowhere", "unknown"]

_PLACES: dict[Kind, str] = {
    "prompt": "the user's prompt",
    "context": "trusted context",
    "trusted_field": "a trusted field of a result",
    "result": "an untrusted result",
    "nowhere": "not in any recorded text",
    "unknown": "not found, but some text was erased, out of reach or too long to search",
}


@attrs.frozen
class Origin:
    # Such as `to[0]` or `address.city`.
    argument: str
    kind: Kind
    # A phrase for people.
    text: str
    # The call whose result it was in.
    action_id: int | None = None


# An inbox asks again at every visit, and only an erasure changes what came before a call.
_kept = collections.OrderedDict[tuple[object, ...], list[Origin]]()


def origins_of(view: View, action: ActionRow) -> list[Origin]:
    """For each text and number in the arguments of a call that a rule has asked about."""
    if action.decision_seq is None or (decided := asked(view, action)).decision != "ask":
        return []
    if (payload := view.payload(action.id)) is None:
        return []
    erasure = view.index.mark(successes.LAST_ERASURE)
    key = action.idempotency_key, action.id, action.decision_seq, erasure
    if (kept := _kept.get(key)) is not None:
        return kept
    given = _leaves(values.plain(values.load(payload)), "")
    leaves = [(name, text) for name, leaf in given if (text := as_text(leaf)).strip()]
    policy = stored_policy(view, decided.policy_digest)
    search = _Search(view, policy.result_fields if policy else ResultFields())
    found = search.run(action, {text for _, text in leaves[:MAX_VALUES]})
    origins = []
    for name, text in leaves[:MAX_VALUES]:
        kind, source = found.get(text, ("nowhere" if search.is_whole else "unknown", None))
        phrase = _PLACES[kind] + (f" of {source.tool} (action {source.id})" if source else "")
        origins.append(Origin(name, kind, phrase, source.id if source else None))
    if more := len(leaves[MAX_VALUES:]):
        origins.append(Origin(f"{more:,} more", "unknown", "not searched"))
    if search.reached_all:
        _kept[key] = origins
        if len(_kept) > _MAX_KEPT:
            _kept.popitem(last=False)
    return origins


def origins_for_approver(view: View, action: ActionRow) -> list[Origin]:
    """An approver is told of no other action."""
    return [
        Origin(each.argument, each.kind, _PLACES[each.kind]) if each.action_id else each
        for each in origins_of(view, action)
    ]


@attrs.define
class _Search:
    view: View
    fields: ResultFields
    # False once any text has had to be left out.
    is_whole: bool = True
    reached_all: bool = True

    def run(self, action: ActionRow, sought: set[str]) -> dict[str, tuple[Kind, ActionRow | None]]:
        found: dict[str, tuple[Kind, ActionRow | None]] = {}
        for record, payload in self._texts(action) if sought else ():
            for text, kind, source in self._find(record, payload, sought - found.keys()):
                found[text] = kind, source
            if len(found) == len(sought):
                break
        return found

    def _find(
        self, record: Record, payload: bytes, sought: set[str]
    ) -> Iterator[tuple[str, Kind, ActionRow | None]]:
        content = values.plain(values.load(payload))
        if isinstance(record.body, kinds.ContextAdded):
            is_prompt = record.body.source == "user" or record.body.context_id == "prompt"
            for text in (each for each in sought if _occurs(each, content["text"])):
                yield text, "prompt" if is_prompt else "context", None
            return
        source = self.view.index.action(record.action_id or 0)
        trusted: set[str] = set()
        is_believed = source.phase == "succeeded" and source.believed_result == record.seq
        if is_believed and (success := result_search.load(self.view, source, record.seq)):
            trusted = self.fields.of(success.tool).trusted(success)
        # A model may change the case of what it copies.
        everything = "\n".join(_strings(content)).casefold()
        for text in sought:
            if text in trusted:
                yield text, "trusted_field", source
            elif _occurs(text.casefold(), everything):
                yield text, "result", source

    def _texts(self, action: ActionRow) -> list[tuple[Record, bytes]]:
        """Oldest first, the trusted context and the results that came before the call."""
        texts, room = [], MAX_BYTES
        for seq in self._seqs(action):
            with self._reading():
                record = self.view.record(seq)
                if isinstance(record.body, kinds.ContextAdded) and not record.body.trusted:
                    continue  # only its digest was ever recorded
                size = self.view.payload_size(seq)
                if size <= room and (payload := self.view.payload(seq)) is not None:
                    texts.append((record, payload))
                    room -= size
                elif size or self.view.index.retention.is_erased(seq):
                    self.is_whole = False
        return sorted(texts, key=lambda text: text[0].seq)

    def _seqs(self, action: ActionRow) -> list[int]:
        """Trusted context, and then results from the newest back."""
        index = self.view.index
        run = index.run(action.run_id)
        contexts = [seq for id in (*run.ancestors, run.id) for seq in index.trusted_contexts(id)]
        calls = sorted(
            action_id
            for run_id in index.run_and_descendants(index.run(run.root))
            for action_id in index.action_ids(
                run_id=run_id, before_id=action.id + 1, newest=MAX_CALLS + 1
            )
        )
        self.is_whole &= max(len(calls), len(contexts)) <= MAX_CALLS
        results: set[int] = set()
        for action_id in calls[-MAX_CALLS:]:
            results.add(index.action(action_id).result_seq or action.id)
            with self._reading():  # errors and replayed results are named only here
                intent = self.view.record(action_id).body
                assert isinstance(intent, kinds.Intent)
                results.update(intent.context_refs)
        ordered = [*contexts[-MAX_CALLS:], *sorted(results - {*contexts}, reverse=True)]
        return [seq for seq in ordered if seq < action.id]

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except GatewayError:  # an archive that is out of reach must not hide the request
            self.is_whole = self.reached_all = False


def _occurs(value: str, text: str) -> bool:
    """An amount is often written with its cents."""
    whole, _, fraction = value.partition(".")
    is_amount = whole.isdigit() and len(fraction) < 2 and (fraction or "0").isdigit()
    return occurs_whole(value, text) or (
        is_amount and occurs_whole(f"{whole}.{fraction:0<2}", text)
    )


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, member in value.items():
            yield from _leaves(member, f"{name}.{key}" if name else str(key))
    elif isinstance(value, list):
        for number, item in enumerate(value):
            yield from _leaves(item, f"{name}[{number}]")
    else:
        yield name, value


def _strings(content: Any) -> Iterator[str]:
    """Keys too, and what JSON text holds, whose escapes would run into the words beside them."""
    pending = [content]
    while pending:
        value = pending.pop()
        if isinstance(value, Mapping):
            pending += itertools.chain(value, value.values())
        elif isinstance(value, list):
            pending += value
        else:
            yield (text := as_text(value))
            if text.startswith(("{", "[")):
                with contextlib.suppress(ValueError, RecursionError):
                    pending.append(json.loads(text))
