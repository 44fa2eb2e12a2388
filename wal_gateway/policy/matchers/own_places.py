"""The path patterns that are no globs: `<log>`, `<policy>` and `<git-credentials>`."""

import functools
import re

import attrs

from wal_gateway.policy.matchers import git_credentials
from wal_gateway.policy.matchers.path import PathKind, PathPattern, Place
from wal_gateway.policy.model import QUESTION, MatchResult


@attrs.frozen
class OwnPlaces:
    """Where the deciding gateway keeps its own files."""

    _name: str

    def test(self, item: Place, *, broad: bool) -> MatchResult:
        places = item.files.paths.get(QUESTION + self._name, {}).get("found", ())
        results = (_compiled(place).test(item, broad=broad) for place in places)
        return MatchResult.of(MatchResult.YES in results)


class GitCredentials:
    def test(self, item: Place, *, broad: bool) -> MatchResult:
        return MatchResult.of(git_credentials.KIND in item.kinds)


def pattern_of(place: str) -> str:
    return re.sub(r"[*?\[{]", r"[\g<0>]", place.replace("\\", "/")).rstrip("/") + "/**"


@functools.lru_cache(maxsize=64)
def _compiled(place: str) -> PathPattern:
    return PathKind().compile(pattern_of(place), "")
