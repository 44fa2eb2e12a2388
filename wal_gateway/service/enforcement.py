"""Enforcing the policy's `tools:` on a served call, since its own gateway cannot be relied on."""

from typing import Any

import attrs

from wal_gateway.authority import messages as m
from wal_gateway.authority.lookups import within_limit
from wal_gateway.client.wire import ConsentRefused, Forbidden
from wal_gateway.errors import BadArguments
from wal_gateway.gateway.attributes import attributes_tree
from wal_gateway.gateway.json_schemas import argument_types
from wal_gateway.gateway.names import MAX_FORMER_NAMES, MAX_TARGET_LENGTH, valid_name
from wal_gateway.gateway.tools import policy_template
from wal_gateway.policy import ToolSettings, in_scope
from wal_gateway.policy.templates import Template
from wal_gateway.records import values
from wal_gateway.records.values.tags import TAG
from wal_gateway.service.request_context import RequestContext, tree

MAX_SECONDS = 1e9


def settings_for(context: RequestContext, tool: str) -> ToolSettings:
    """An agent's tool is a write unless the policy says otherwise."""
    settings = context.service.authority.in_force.policy.settings(tool)
    if settings.effect is None and context.grant.role == "agent":
        return attrs.evolve(settings, effect="write")
    return settings


def enforced_capabilities(
    claimed: m.ToolCapabilities, settings: ToolSettings
) -> m.ToolCapabilities:
    if max(claimed.settle_after, claimed.timeout or 0) > MAX_SECONDS:
        raise BadArguments(f"timeout and settle_after are at most {MAX_SECONDS:g} seconds.")
    timeout = min(filter(None, (claimed.timeout, settings.timeout)), default=claimed.timeout)
    return attrs.evolve(claimed, effect=settings.effect or claimed.effect, timeout=timeout)


def enforced_attributes(context: RequestContext, request: m.Enter) -> values.Json:
    """A token's attributes are its run's. Only a bearer who is trusted may give its own."""
    grant, given = context.grant, request.attributes
    if given is not None:
        tree(given, "The attributes")
        try:
            attributes_tree(values.plain(given))
        except (TypeError, ValueError) as error:
            raise BadArguments(str(error)) from None
    if grant.attributes is None and grant.trust_context:
        return given or None
    own = attributes_tree(grant.attributes)
    if given and values.canonical(given) != values.canonical(own):
        remedy = "Leave them out, since the token has its own."
        if own is None:
            remedy = "Issue it with --attributes, or with --trust-context."
        raise Forbidden(f"This token may not give a run these attributes. {remedy}")
    return own if request.run_id == grant.run and request.parent_entry is None else None


def enforced_call(context: RequestContext, request: m.Admit) -> m.Admit:
    """The request, with the policy's word in place of the caller's wherever it has one."""
    settings = settings_for(context, valid_name(request.tool, "A tool's name"))
    _check(context, request)
    args, target, key = request.args, request.target, request.key
    if not request.from_stored_arguments:
        args = _with_secrets_hidden(args, settings)
        try:
            if settings.target is not None:
                template = policy_template(settings.target, "target", request.tool)
                target = template.render(values.restore(args))
            if settings.key is not None:
                key = _key(policy_template(settings.key, "key", request.tool), args)
        except BadArguments as error:
            raise BadArguments(
                f"{error} The log service has only recorded arguments, so the policy's "
                "template cannot use `self`, an ignored parameter or a property."
            ).telling_model(error.for_model) from None
    if len(target or "") > MAX_TARGET_LENGTH:
        raise BadArguments(f"A target is at most {MAX_TARGET_LENGTH} characters.")
    return attrs.evolve(
        request,
        owner=context.owner(request.owner, request.request),
        args=args,
        target=target,
        key=key,
        abilities=enforced_capabilities(request.abilities, settings),
        schemas=request.schemas and argument_types({"properties": request.schemas}),
        formerly=[*dict.fromkeys((*request.formerly, *settings.formerly))],
        compare=request.compare if settings.compare is None else [*settings.compare],
        found=_believed(context, request.found),
    )


def _believed(
    context: RequestContext, found: dict[str, m.Found] | None
) -> dict[str, m.Found] | None:
    """An agent that looks facts up reports them itself, so its token must be trusted to."""
    if found is None or not context.grant.trust_context:
        return None
    for each in found.values():
        tree(each.value and each.value.tree, "A fact")
        if len(each.failure or "") > MAX_TARGET_LENGTH:
            raise BadArguments(f"A fact's failure is at most {MAX_TARGET_LENGTH} characters.")
    return {id: within_limit(each) for id, each in found.items()}


def _check(context: RequestContext, request: m.Admit) -> None:
    consents = request.origin.consents
    if request.entry is None and not request.from_stored_arguments:
        raise BadArguments("A call needs the entry that entering its run gave.")
    tree(request.args, "The arguments")
    if type(request.args) is not dict or request.args.get(TAG, "map") != "map":
        raise BadArguments("args is an object, with a member for each argument.")
    if request.rerun is not None and request.rerun[1] < 0:
        raise BadArguments("A rerun's count cannot be negative.")
    if max(len(request.formerly), len(consents)) > MAX_FORMER_NAMES:
        raise BadArguments(f"A call has at most {MAX_FORMER_NAMES} former names, or consents.")
    for given in (*request.formerly, *(consent.by for consent in consents)):
        valid_name(given, "A tool's former name, or a person's,")
    valid_name(request.version, "A tool's version")
    if any(consent.is_pending for consent in consents):
        raise ConsentRefused("A served log starts no call ahead of a person's answer.")
    if consents and context.grant.role == "agent":
        raise ConsentRefused("An agent's token cannot answer for a person. Ask an operator.")


def _with_secrets_hidden(args: dict[str, Any], settings: ToolSettings) -> values.Json:
    def hidden(argument: object, value: values.Json) -> values.Json:
        if argument not in settings.secret or _is_secret(value):
            return value
        return values.secret_tree(values.restore(value))

    if TAG in args:
        return {**args, "v": [[argument, hidden(argument, value)] for argument, value in args["v"]]}
    return {argument: hidden(argument, value) for argument, value in args.items()}


def _key(template: Template, args: dict[str, Any]) -> str | None:
    """Of a secret there is only its digest here, which tells calls apart just as well."""
    stored = dict(args["v"]) if TAG in args else args
    digests = {each: stored[each]["v"] for each in template.fields if _is_secret(stored.get(each))}
    return template.render(values.restore(args) | digests)


def _is_secret(value: values.Json) -> bool:
    return type(value) is dict and value.get(TAG) == "secret"


def may_call(context: RequestContext, tool: str) -> bool:
    """A hook gets the tool's credential, so it needs a token that could call the tool."""
    return context.grant.tools is None or in_scope(tool, [context.grant.tools])
