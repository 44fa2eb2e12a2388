"""Holding what a caller says of its call to the policy, as its own gateway cannot be relied on."""

from typing import Any

import attrs

from wal_gateway.authority import messages as m
from wal_gateway.client.wire import ConsentRefused
from wal_gateway.errors import BadArguments
from wal_gateway.gateway.json_schemas import argument_types
from wal_gateway.gateway.names import MAX_FORMER_NAMES, MAX_TARGET_LENGTH
from wal_gateway.gateway.tools import policy_template
from wal_gateway.policy import ToolSettings, in_scope
from wal_gateway.records import values
from wal_gateway.records.values.tags import TAG
from wal_gateway.service.request_context import RequestContext, name, tree

MAX_SECONDS = 1e9


def settings_for(visit: RequestContext, tool: str) -> ToolSettings:
    """An agent's tool is a write unless the policy says otherwise."""
    settings = visit.service.authority.in_force.policy.settings(tool)
    if settings.effect is None and visit.grant.role == "agent":
        return attrs.evolve(settings, effect="write")
    return settings


def hold_abilities(capabilities: m.ToolCapabilities, settings: ToolSettings) -> None:
    if max(capabilities.settle_after, capabilities.timeout or 0) > MAX_SECONDS:
        raise BadArguments(f"timeout and settle_after are at most {MAX_SECONDS:g} seconds.")
    capabilities.effect = settings.effect or capabilities.effect
    if settings.timeout is not None:
        capabilities.timeout = min(capabilities.timeout or settings.timeout, settings.timeout)


def hold_to_policy(visit: RequestContext, request: m.Admit) -> None:
    settings = settings_for(visit, name(request.tool, "A tool's name"))
    hold_abilities(request.capabilities, settings)
    tree(request.args, "The arguments")
    if type(request.args) is not dict or request.args.get(TAG, "map") != "map":
        raise BadArguments("args is an object, with a member for each argument.")
    if request.rerun is not None and request.rerun[1] < 0:
        raise BadArguments("A rerun's count cannot be negative.")
    _hold_matching(visit, request, settings)
    if request.schemas:
        request.schemas = argument_types({"properties": request.schemas})
    if not request.from_stored_arguments:
        _hide_secrets(request.args, settings)
        if settings.key is not None or settings.target is not None:
            try:
                _render(request, settings)
            except BadArguments as error:
                raise BadArguments(
                    f"{error} The log service has only recorded arguments, so the policy's "
                    "template cannot use `self`, an ignored parameter or a property."
                ).telling_model(error.for_model) from None
    if len(request.target or "") > MAX_TARGET_LENGTH:
        raise BadArguments(f"A target is at most {MAX_TARGET_LENGTH} characters.")


def _hold_matching(visit: RequestContext, request: m.Admit, settings: ToolSettings) -> None:
    if max(len(request.formerly), len(request.consents)) > MAX_FORMER_NAMES:
        raise BadArguments(f"A call has at most {MAX_FORMER_NAMES} former names, or consents.")
    for given in (*request.formerly, *(consent.by for consent in request.consents)):
        name(given, "A tool's former name, or a person's,")
    name(request.version, "A tool's version")
    request.formerly = [*dict.fromkeys((*request.formerly, *settings.formerly))]
    if settings.compare is not None:
        request.compare = [*settings.compare]
    if request.consents and visit.grant.role == "agent":
        raise ConsentRefused("An agent's token cannot answer for a person. Ask an operator.")


def _hide_secrets(args: dict[str, Any], settings: ToolSettings) -> None:
    def hidden(argument: object, value: values.Json) -> values.Json:
        is_hidden = type(value) is dict and value.get(TAG) == "secret"
        if argument not in settings.secret or is_hidden:
            return value
        return values.secret_tree(values.restore(value))

    if TAG in args:
        args["v"] = [[argument, hidden(argument, value)] for argument, value in args["v"]]
    elif settings.secret:
        args.update({argument: hidden(argument, value) for argument, value in args.items()})


def _render(request: m.Admit, settings: ToolSettings) -> None:
    bound = values.restore(request.args)
    if settings.target is not None:
        request.target = policy_template(settings.target, "target", request.tool).render(bound)
    if settings.key is not None:
        key = policy_template(settings.key, "key", request.tool)
        # Of a secret there is only its digest here, which tells calls apart just as well.
        stored = dict(request.args["v"]) if TAG in request.args else request.args
        for field in key.fields:
            if type(stored.get(field)) is dict and stored[field].get(TAG) == "secret":
                bound[field] = stored[field]["v"]
        request.key = key.render(bound)


def may_call(visit: RequestContext, tool: str) -> bool:
    """A hook gets the tool's credential, so it needs a token that could call the tool."""
    return visit.grant.tools is None or in_scope(tool, [visit.grant.tools])
