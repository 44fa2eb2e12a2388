"""Reading evidence and reporting a fault in it, for the commands that audit a log."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, TypeVar

import typer

from wal_gateway.cli import output
from wal_gateway.cli.options import Common
from wal_gateway.cli.output import say
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.audit.signed_notes import Checkpoint
    from wal_gateway.queries.audit import Contradiction
    from wal_gateway.store import Store


T = TypeVar("T")

_RESTORE = "Run `wal-gateway verify`. Keep this copy as evidence, and restore from a backup."


@contextlib.contextmanager
def findings(json: bool, advice: str | None = None) -> Iterator[None]:
    """Report a fault in the evidence, and exit with 1.

    A command without `advice` writes evidence to standard output, so it complains elsewhere.
    """
    from wal_gateway.audit.problems import Problem, bad_record
    from wal_gateway.store.transaction import DamagedRecord

    try:
        try:
            yield
        except DamagedRecord as error:  # the first record is read when the log is opened
            raise bad_record(error.seq, error.why) from None
    except Problem as problem:
        if json:
            output.print_json(problem.as_json())
        elif advice is None:
            output.complain(problem.message)
        else:
            say(problem.message, colour="red")
            if problem.seq is not None:
                say(advice)
        raise typer.Exit(output.FINDING) from None


@contextlib.contextmanager
def sound_store(common: Common) -> Iterator["Store"]:
    """The store, for a command that stops at a fault in it."""
    with findings(common.json, _RESTORE), common.open_store() as store:
        yield store


def unless_problem(answer: "T | Contradiction") -> T:
    """Raises the fault that a query has answered with."""
    from wal_gateway.audit.problems import Problem
    from wal_gateway.queries.audit import Contradiction

    if isinstance(answer, Contradiction):
        raise Problem(answer.problem, answer.seq, answer.last_seq)
    return answer


def checkpoint_in(path: str) -> "Checkpoint":
    from wal_gateway.audit.checkpoint_files import read_checkpoint

    with opened(path) as (stream, name):
        return read_checkpoint(stream, name)


@contextlib.contextmanager
def opened(path: str) -> Iterator[tuple[IO[bytes], str]]:
    if path == "-":
        yield sys.stdin.buffer, "Standard input"
        return
    try:
        with open(path, "rb") as file:
            yield file, path
    except OSError as error:
        if os.path.isdir(path):
            raise GatewayError(f"{path} is a folder. Name a file, or a log with --log.") from None
        raise GatewayError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
