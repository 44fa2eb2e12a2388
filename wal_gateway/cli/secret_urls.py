"""Keeping a URL that was typed out of errors, since any part of one may be a password or a token.

Typer and other libraries quote what they are given, so this filters the stream itself.
"""

import contextlib
import io
import re
import sys
from collections.abc import Iterable
from typing import TextIO

from wal_gateway.text import visible

_URL = re.compile(r"[a-z][a-z0-9+.-]*:(//.+)", re.IGNORECASE | re.DOTALL)
# These hold no secret, and an error about a place is of more use if it names the place.
_PLAIN = re.compile(
    r"(https?://[\w.:\[\]-]+/?,?)+"
    r"|(file|unix|s3|gs|gcs|az|abfs)://[^@?]*"
    r"|postgres(ql)?://(?!.*password)([^:@]*@)?[^@]*"
)


def secret_part(word: str) -> str | None:
    """All that follows the scheme, if the word has a URL that could hold a secret."""
    url = _URL.search(word)
    return url[1] if url and not _PLAIN.fullmatch(url[0]) else None


def hidden_in_errors(words: Iterable[str]) -> contextlib.AbstractContextManager[object]:
    urls = filter(None, map(secret_part, words))
    forms = {form for url in urls for form in (url, visible(url), repr(url)[1:-1])}
    if not forms:
        return contextlib.nullcontext()
    pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))))
    return contextlib.redirect_stderr(_Filtered(sys.stderr, pattern))


class _Filtered(io.TextIOBase):
    def __init__(self, stream: TextIO, hidden: re.Pattern[str]) -> None:
        self._stream, self._hidden = stream, hidden

    def write(self, text: str) -> int:
        self._stream.write(self._hidden.sub("//...", text))
        self._stream.flush()
        return len(text)

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()
