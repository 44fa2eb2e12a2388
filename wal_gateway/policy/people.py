"""The policy's `people`: where each approver is sent the links that answer requests."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from wal_gateway.policy.diagnostics import Problems
from wal_gateway.policy.globs import cached
from wal_gateway.policy.model import ApprovalTerms
from wal_gateway.text import is_hidden

if TYPE_CHECKING:  # they load the YAML parser, which an operator's answer does not need
    from wal_gateway.policy.document import Scalar
    from wal_gateway.policy.shapes import Entry


def person(name: str) -> str:
    """The same for every way of typing one name: its case, accents' encoding, width and spaces."""
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).casefold())
    return "".join(each for each in folded if not (each.isspace() or is_hidden(each)))


def check_people(entries: Sequence["Entry"], problems: Problems) -> None:
    """One mailbox under two names would be enough for a rule that wants two people."""
    for key in ("name", "address"):
        seen: dict[str, Scalar] = {}
        for given in (entry[key] for entry in entries if key in entry):
            if (first := seen.setdefault(person(given.text), given)) is not given:
                message = f"the {key} `{given.text}` is already used at {first.position}"
                problems.add(given.position, message, "Give each person one name and one address.")


def addresses(entries: Mapping[str, Sequence["Entry"]]) -> dict[str, str]:
    return {entry["name"].text: entry["address"].text for entry in entries["people"]}


def named_by(terms: ApprovalTerms, names: Iterable[str]) -> Iterator[str]:
    return filter(cached(terms.approvers).match, names)
