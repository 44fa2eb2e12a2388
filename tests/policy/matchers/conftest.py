import json

import pytest

from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.matchers import check_pattern, compile_matcher, resolve_paths


class Rule:
    """One matcher, answering "yes", "no", "unreadable" or "cannot" as a deny or as an allow."""

    def __init__(self, kind, patterns, excepts, folder):
        for pattern in (*patterns, *excepts):
            assert check_pattern(kind, pattern) is None
        self.kind, self.folder = kind, str(folder)
        self.matcher = compile_matcher(kind, patterns, excepts, base_dir=self.folder)

    def deny(self, value):
        return self._answer(value, broad=True)

    def allow(self, value):
        return self._answer(value, broad=False)

    def _answer(self, value, broad):
        resolved = resolve_paths([value] if self.kind == "path" else [], self.folder)
        paths = json.loads(json.dumps(resolved))
        try:
            return self.matcher.test(value, broad=broad, paths=paths).value
        except Unevaluable:
            return "cannot"


@pytest.fixture
def rule(tmp_path):
    def make(kind, *patterns, excepts=(), folder=tmp_path):
        return Rule(kind, patterns, excepts, folder)

    return make
