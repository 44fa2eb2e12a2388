"""The `text` matcher: a glob over a whole string."""

import fnmatch
import re
import unicodedata
from collections.abc import Iterable, Sequence

import attrs

from wal_gateway.policy.matchers.base import BadPattern, Files
from wal_gateway.policy.model import MatchResult

_REGEX_HABITS = re.compile(r"^\^.*\$$|^\^.*\.[*+]|^\.\*.+\.\*$|\\[bdsw][*+{]|^\(\?i\)|\[\^")


@attrs.frozen
class TextPattern:
    exact: re.Pattern[str]
    loose: tuple[re.Pattern[str], ...]

    def test(self, item: str, *, broad: bool) -> MatchResult:
        globs = self.loose if broad else (self.exact,)
        return MatchResult.of(any(glob.match(item) for glob in globs))


class TextKind:
    max_chars = 16 * 2**20

    def check(self, pattern: str, *, broad: bool) -> None:
        if _REGEX_HABITS.search(pattern):
            raise BadPattern(
                "this looks like a regular expression, but `text` takes a glob (`*`, `?`, `[a-z]`, "
                "`[!a-z]`); write `*word*`, or use `matches()` in `when`"
            )

    def compile(self, pattern: str, base_dir: str) -> TextPattern:
        # fnmatch's expressions never go back over a `*`, so their time is linear in the value.
        exact = re.compile(fnmatch.translate(pattern))
        # The pattern is respelt rather than the value, which can take quadratic time to normalize.
        forms = {pattern, *(unicodedata.normalize(form, pattern) for form in ("NFC", "NFD"))}
        # The author of `[URGENT]*` probably meant the brackets.
        forms |= {form.replace("[", "[[]") for form in forms}
        loose = [re.compile(fnmatch.translate(form), re.IGNORECASE) for form in forms]
        if "[!" in pattern:  # Ignoring case makes a negated set match less.
            loose.append(exact)
        return TextPattern(exact, tuple(loose))

    def items(self, texts: Sequence[str], files: Files, *, broad: bool) -> Iterable[str]:
        return texts
