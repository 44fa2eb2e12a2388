"""Small tools that write to a site's ledger, and ways to end a run badly."""

import contextlib
import subprocess
import sys
import textwrap

import pytest

from wal_gateway import ApprovalRequired

ASK_ALL = "rules: [{id: ask, ask: '*'}]"


def refunder(site, gateway, then=lambda: None, name="refund", **options):
    """`then` runs after the effect, and may raise or kill."""

    @gateway.tool(name, **options)
    def refund(order, amount=20, note=None):
        site.ledger.add(order)
        return then() or f"refunded {order}"

    return refund


def raising(*errors):
    """Raises each error in turn, and then nothing."""
    left = list(errors)

    def then():
        if left:
            raise left.pop(0)

    return then


class CutOff(Exception):
    pass


@contextlib.contextmanager
def cut_off(run):
    with contextlib.suppress(CutOff), run:
        yield
        raise CutOff


def asked(tool, *args, **kwargs):
    with pytest.raises(ApprovalRequired) as raised:
        tool(*args, **kwargs)
    return raised.value.action_id


def held(error_type, tool, *args, **kwargs):
    with pytest.raises(error_type) as raised:
        tool(*args, **kwargs)
    return raised.value


def run_script(site, text, *arguments):
    """A program of its own, with `gateway` on the site's log. Gives its status and its output."""
    site.gateway()
    if hasattr(site, "_serve"):
        opening = f"Gateway.connect({site._url!r}, {site._serve()!r})"
    else:
        places = [each and str(each) for each in (site.log, site.rules, site.keys)]
        opening = f"Gateway(*{places!r})"
    head = f"import os, sys\nfrom wal_gateway import *\ngateway = {opening}\n"
    done = subprocess.run(
        [sys.executable, "-c", head + textwrap.dedent(text), *arguments],
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout.strip()
