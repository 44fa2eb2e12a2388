"""`wal-gateway token` and `revoke`."""

import contextlib
import enum
import os
import sys
from typing import Annotated, Any

import attrs
import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.client.endpoint import Endpoint, service_at
from wal_gateway.policy.path_syntax import recorded_form


class Role(enum.StrEnum):
    agent = enum.auto()
    orchestrator = enum.auto()
    observer = enum.auto()
    approver = enum.auto()
    operator = enum.auto()


def token(
    role: Annotated[Role, typer.Option(help="What its bearer may do.", show_default=False)],
    run: Annotated[str | None, o.option("ID", "An agent's run. [default: a new one]")] = None,
    principal: Annotated[
        list[str] | None,
        o.option("NAME", "An agent's principal, or, repeated, an orchestrator's globs."),
    ] = None,
    tools: Annotated[list[str] | None, o.option("GLOB", "Only these tools. Repeatable.")] = None,
    root: Annotated[
        str | None, o.option("DIR", "Where relative path patterns start, on its bearer's host.")
    ] = None,
    ttl: Annotated[str, o.option("TIME", "How long it lasts.")] = "1h",
    name: Annotated[
        str | None, o.option("NAME", "Whom approvals are recorded under. [default: the OS user]")
    ] = None,
    trust_context: Annotated[
        bool,
        o.flag("--trust-context", "Let rules believe an agent's context, results and attributes."),
    ] = False,
    attributes: o.Attributes = None,
    *,
    common: o.Common,
) -> None:
    """Print a token for the log service. Through a service, that takes an orchestrator."""

    if role is Role.agent and not principal:
        principal = [o.operator(None)]
    order: dict[str, Any] = {
        "role": role.value,
        "name": name,
        "run": run,
        "principals": principal or [],
        "tools": tools,
        "trust_context": trust_context,
        "attributes": o.parse_attributes(attributes),
        # A full path may be one of another system.
        "root": root and (recorded_form(root) or os.path.abspath(os.path.expanduser(root))),
        "ttl_seconds": o.parse_seconds(ttl, "--ttl"),
    }
    if service := service_at(common.log):
        issued = _ask(service, "issue_token", order)
    else:
        with o.server_extra("The log service"):
            from wal_gateway.service.tokens import TokenRequest

        issued = attrs.asdict(_with_tokens("issue", TokenRequest(**order), common))
    if common.json:
        output.print_json(issued)
        return
    typer.echo(issued["token"])
    if sys.stderr.isatty():
        in_run = f", for the run {issued['run']}" if issued["run"] else ""
        output.complain(f"`wal-gateway revoke {issued['id']}` revokes this token{in_run}.")


def revoke(
    token: Annotated[str, o.argument("TOKEN", "A token's id, the token, or - to read it.")],
    *,
    common: o.Common,
) -> None:
    """Revoke a token, and all that it issued."""

    given = sys.stdin.readline() if token == "-" else token
    if service := service_at(common.log):
        token_id = _ask(service, "revoke_token", {"token": given})["id"]
    else:
        token_id = _with_tokens("revoke", given, common)
    common.print({"id": token_id}, lambda _: output.say(f"The token {token_id} is revoked."))


def _ask(service: Endpoint, operation: str, body: dict[str, Any]) -> Any:
    from wal_gateway.client.connection import Connection

    with contextlib.closing(Connection(service)) as connection:
        return connection.ask(operation, body)


def _with_tokens(verb: str, subject: object, common: o.Common) -> Any:
    with o.server_extra("The log service"):
        from wal_gateway.service.tokens import Tokens
    from wal_gateway.io_mode import SYNC, run_sync
    from wal_gateway.store import missing_log

    # A deployment may want its tokens before it first starts the service.
    with common.open_store(create=verb == "issue") as store:
        if verb == "issue" and store.is_new():
            missing_log.announce(store.name)
        act = getattr(Tokens(store), verb)
        return run_sync(store.transact(lambda t: act(t, subject, o.operator(None)), SYNC))
