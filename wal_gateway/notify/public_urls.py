"""The addresses by which people reach our pages, as messages give them."""

import os
import re

from wal_gateway.errors import GatewayError

CONSOLE_VARIABLE = "WAL_GATEWAY_CONSOLE_URL"
_PLAIN = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[\w.~/-]*)?", re.ASCII)


def public_url(given: str, option: str) -> str:
    """Without its last slash. A login or a query, such as a sign-in code, would be sent to all."""
    if not _PLAIN.fullmatch(url := given.strip()):
        raise GatewayError(
            f"{option} takes a plain address such as https://gateway.shop.test/path, with no "
            "login, query or fragment."
        )
    return url.rstrip("/")


def console_url(given: str | None = None) -> str | None:
    if given:
        return public_url(given, "--console-url")
    stated = os.environ.get(CONSOLE_VARIABLE)
    return public_url(stated, CONSOLE_VARIABLE) if stated else None
