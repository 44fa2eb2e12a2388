"""What is known about a tool: its options, its hooks and the shape of its arguments."""

import functools
import hashlib
import inspect
import json
import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import attrs

from wal_gateway.authority.actions import Action, StoredAction
from wal_gateway.authority.messages import ToolCapabilities
from wal_gateway.errors import NOT_SET_UP, BadArguments
from wal_gateway.gateway.arguments import MappingArguments, Parameters
from wal_gateway.gateway.failures import Matchers
from wal_gateway.gateway.names import MAX_TARGET_LENGTH
from wal_gateway.policy.model import Effect, ToolSettings
from wal_gateway.policy.templates import Template
from wal_gateway.records import kinds, values

Form = Literal["plain", "coroutine", "generator", "async_generator"]
_NO_RESULT: Any = object()


@attrs.frozen
class Applied:
    """The action took effect. `result` is what the tool would have returned, if you know."""

    result: Any = attrs.field(default=_NO_RESULT, repr=False)


@attrs.frozen
class NotApplied:
    """The action had no effect."""


def _matchers(given: Any) -> Matchers:
    # An exception class is callable too, and an enum's class can be iterated.
    listed = tuple(given) if isinstance(given, Iterable) and not callable(given) else (given,)
    for each in listed:
        if not (issubclass(each, BaseException) if isinstance(each, type) else callable(each)):
            raise TypeError(
                "unknown_on=, no_effect_on= and retry_on= take exception classes, and functions "
                "that are given the exception and return True or False."
            )
    return listed


def _seconds(_: object, option: "attrs.Attribute[Any]", value: Any) -> None:
    if option.name == "timeout" and value is None:
        return
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not math.isfinite(value) or not 0 <= value <= 1e9:
        raise ValueError(f"{option.name}= is a number of seconds, not {value!r}.")
    if option.name == "timeout" and value == 0:
        raise ValueError("timeout= must be above 0. Leave it out to wait for good.")


def one_of(option: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{option}= is {' or '.join(map(repr, choices))}, not {value!r}.")


@attrs.frozen
class Options:
    # None is a write that nobody has declared one.
    effect: Effect | None = None
    target: Template | None = None
    key: Template | None = None
    secret: tuple[str, ...] = ()
    unknown_on: Matchers = attrs.field(default=(), converter=_matchers)
    no_effect_on: Matchers = attrs.field(default=(), converter=_matchers)
    retry_on: Matchers = attrs.field(default=(), converter=_matchers)
    timeout: float | None = attrs.field(default=None, validator=_seconds)
    settle_after: float = attrs.field(default=30, validator=_seconds)
    on_unknown: Literal["quarantine", "compensate"] = "quarantine"
    compare: tuple[str, ...] | None = None
    formerly: tuple[str, ...] = ()
    refusals: Literal["raise", "return"] = "raise"

    def __attrs_post_init__(self) -> None:
        if self.effect is not None:
            one_of("effect", self.effect, "write", "idempotent", "read")
        one_of("on_unknown", self.on_unknown, "quarantine", "compensate")


Hook = Callable[[Action], Any]


class Hooks(dict[kinds.Hook, Hook]):
    def register(self, kind: kinds.Hook, hook: Any) -> Any:
        try:
            inspect.signature(hook).bind(None)
        except TypeError:
            raise TypeError(
                f"A {kind} hook takes one argument, the Action. Recovery has no instance to "
                "call a method on, so register a function, or a method of an instance you hold."
            ) from None
        self[kind] = hook
        return hook


@attrs.define(eq=False)
class Tool:
    name: str
    function: Callable[..., Any]
    # How its arguments become stored ones, and back.
    shape: Parameters | MappingArguments
    options: Options = Options()
    hooks: Hooks = attrs.field(factory=Hooks)
    form: Form = attrs.field(
        default=attrs.Factory(lambda tool: form_of(tool.function), takes_self=True)
    )
    _versions: dict[ToolSettings, str] = attrs.field(factory=dict, init=False)

    def capabilities(self, settings: ToolSettings, *, run_again: bool = False) -> ToolCapabilities:
        """The policy's word wins over the tool's own."""
        options, rule = self.options, settings.reconcile
        return ToolCapabilities(
            settings.effect or options.effect or "write",
            (rule and rule.settle_after) or options.settle_after,
            settings.timeout or options.timeout,
            rule is not None or "reconcile" in self.hooks,
            options.on_unknown == "compensate" and "compensate" in self.hooks,
            run_again,
        )

    def compared(self, settings: ToolSettings) -> list[str] | None:
        names = self.options.compare if settings.compare is None else settings.compare
        return None if names is None else [*names]

    def version(self, settings: ToolSettings) -> str:
        """It changes when a deploy changes what the tool's recorded arguments mean."""
        if (known := self._versions.get(settings)) is None:
            secret = sorted({*self.options.secret, *settings.secret})
            parts = [self.shape.recorded_names, self.shape.schemas, secret, self.compared(settings)]
            text = json.dumps(parts, sort_keys=True, default=str)
            known = self._versions[settings] = hashlib.sha256(text.encode()).hexdigest()[:8]
        return known

    def former_names(self, settings: ToolSettings) -> list[str]:
        return [*dict.fromkeys((*self.options.formerly, *settings.formerly))]

    def key(self, bound: dict[str, Any], settings: ToolSettings) -> str | None:
        template = self.options.key
        if settings.key is not None:
            template = policy_template(settings.key, "key", self.name)
        return None if template is None else template.render(bound)

    def target(self, bound: dict[str, Any], settings: ToolSettings) -> str | None:
        template = self.options.target
        if settings.target is not None:
            template = policy_template(settings.target, "target", self.name)
        if template is None:
            return None
        hidden = {*settings.secret, *self.options.secret}
        if secrets := hidden.intersection(template.fields):
            raise BadArguments(
                f"{self.name} did not run: its target would store the secret parameter "
                f"{min(secrets)!r} in the clear. Take it out of the target."
            ).telling_model(NOT_SET_UP)
        if hidden:  # a function may take `**arguments`
            bound = {name: value for name, value in bound.items() if name not in hidden}
        target = template.render(bound)
        if target is not None and len(target) > MAX_TARGET_LENGTH:
            raise BadArguments(
                f"{self.name} did not run: its target is longer than {MAX_TARGET_LENGTH} "
                "characters. Use shorter arguments."
            )
        return target


@functools.lru_cache(maxsize=1024)
def policy_template(spec: str, option: str, tool: str) -> Template:
    return Template(spec, option=option, tool=tool)


def run_elsewhere() -> None:
    """Stands for the function of a tool that only its framework can call."""


def form_of(function: Any) -> Form:
    while isinstance(function, functools.partial):
        function = function.func
    for candidate in (function, type(function).__call__):
        if inspect.iscoroutinefunction(candidate):
            return "coroutine"
        if inspect.isasyncgenfunction(candidate):
            return "async_generator"
        if inspect.isgeneratorfunction(candidate):
            return "generator"
    return "plain"


def typed_action(stored: StoredAction, tool: Tool | None) -> Action:
    """With values of the types that the tool's annotations name, where the tool is at hand."""
    args: dict[str, Any] = {}
    if stored.args is not None:
        args = values.restore(stored.args.tree, tool.shape.all_hints if tool else Any)
    result = None
    if stored.result is not None:
        result = values.restore(stored.result.tree, tool.shape.result_type if tool else Any)
    return stored.public(args, result)


def known_result(applied: Applied) -> bool:
    return applied.result is not _NO_RESULT
