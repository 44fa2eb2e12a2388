"""The `wal-gateway` command. Commands import what they need when they run, so --help is quick."""

import os
import sys

from wal_gateway import platforms
from wal_gateway.cli import secret_urls
from wal_gateway.cli.app import app
from wal_gateway.cli.output import COULD_NOT_RUN, complain
from wal_gateway.errors import GatewayError


def main() -> None:
    platforms.use_utf8_streams()
    with secret_urls.hidden_in_errors(sys.argv[1:]):
        _run()


def _run() -> None:
    try:
        # On Windows, Typer would take a pattern such as `--tool "p*"` for the names of files.
        app(prog_name="wal-gateway", windows_expand_args=False)
    except BrokenPipeError:
        # Python would otherwise complain once more, as it flushes on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (GatewayError, OSError) as error:
        complain(str(error))
        sys.exit(COULD_NOT_RUN)
    except Exception:
        # A traceback, but not Python's exit status of 1, which here means a finding.
        sys.excepthook(*sys.exc_info())
        sys.exit(COULD_NOT_RUN)
