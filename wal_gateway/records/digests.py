"""The keyed digests by which a call is matched with earlier actions, without reading a payload."""

from collections.abc import Collection, Mapping, Sequence

import attrs

from wal_gateway.records import values
from wal_gateway.records.keys import Keys
from wal_gateway.records.values.compare import Reduced

# How many parameters with a default one deploy may add to a tool that has others already.
_MAX_ADDED_DEFAULTS = 8


def short(digest: str) -> str:
    """128 bits are enough to match by, and keep records small."""
    return digest.removeprefix("sha256:")[:32]


@attrs.frozen
class Digests:
    args_hash: str
    # Of the arguments without secrets, nulls and defaults.
    equal_hash: str
    # Of those that `compare=` names, if the tool has it.
    compare_hash: str | None = None
    # Of the arguments without their free text, if they have some and another value too.
    outline_hash: str | None = None
    secrets_hash: str | None = None
    # Whether any argument counts.
    has_arguments: bool = True
    # What the call would have been recorded as by an earlier version of the tool.
    earlier_equal: tuple[str, ...] = ()
    earlier_outlines: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        args: values.Json,
        keys: Keys,
        defaulted: Sequence[str] = (),
        compare: Collection[str] | None = None,
    ) -> "Digests":
        """`defaulted` names the arguments that have their default, in the parameters' order."""
        reduced, args_hash = Reduced(args), keys.digest(values.canonical(args))
        defaulted = [name for name in defaulted if name in reduced.values]
        if reduced.is_unchanged and not (defaulted or reduced.with_text) and compare is None:
            return cls(args_hash, short(args_hash), has_arguments=bool(reduced.values))

        def digest(arguments: Mapping[str, values.Json], without: Collection[str]) -> str:
            if arguments is reduced.values and reduced.is_unchanged and not without:
                return short(args_hash)
            kept = {name: tree for name, tree in arguments.items() if name not in without}
            return short(keys.digest(values.canonical(kept)))

        def outline(without: Collection[str]) -> str | None:
            is_there = reduced.with_text.difference(without) and reduced.with_value - {*without}
            return digest(reduced.without_text, without) if is_there and compare is None else None

        uncounted = {name for name in reduced.values if compare is not None and name not in compare}
        uncounted.update(defaulted)
        added = range(min(len(defaulted), _MAX_ADDED_DEFAULTS + 1))
        secrets = ["secrets", *sorted(reduced.secrets)]
        return cls(
            args_hash,
            digest(reduced.values, defaulted),
            None if compare is None else digest(reduced.values, uncounted),
            outline(defaulted),
            short(keys.digest(values.canonical(secrets))) if reduced.secrets else None,
            bool(reduced.values.keys() - uncounted),
            tuple(digest(reduced.values, defaulted[len(defaulted) - n :]) for n in added),
            tuple(filter(None, (outline(defaulted[len(defaulted) - n :]) for n in added))),
        )

    @property
    def equal(self) -> set[str]:
        """Two calls are equal if these have a member in common."""
        found = {short(self.args_hash), self.equal_hash, *self.earlier_equal}
        return found if self.compare_hash is None else found | {self.compare_hash}

    @property
    def reworded(self) -> set[str]:
        """The same for reworded ones. A call with no free text is its own outline."""
        if self.compare_hash is not None or not self.has_arguments:
            return set()
        return {self.outline_hash or self.equal_hash, *self.earlier_outlines}

    @property
    def loose_hash(self) -> str | None:
        """What an action is indexed by beside `equal_hash`."""
        return self.compare_hash or self.outline_hash
