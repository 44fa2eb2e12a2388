"""The decorators of a `Gateway`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, overload

from wal_gateway.gateway import signatures
from wal_gateway.gateway.arguments import Parameters
from wal_gateway.gateway.dispatch import Dispatcher, Schemas
from wal_gateway.gateway.names import MAX_FORMER_NAMES, checked_name
from wal_gateway.gateway.runtime import Runtime
from wal_gateway.gateway.signatures import P, R
from wal_gateway.gateway.tools import Options, Tool, one_of
from wal_gateway.gateway.wrappers import default_name, guard
from wal_gateway.policy.model import Effect
from wal_gateway.policy.templates import Template

Names = str | Iterable[str]
_Matcher = type[BaseException] | Callable[[Any], bool]
Errors = _Matcher | Iterable[_Matcher]


class Decorators:
    _runtime: Runtime

    @overload
    def tool(self, name: Callable[P, R], /) -> signatures.Guarded[P, R]: ...
    @overload
    def tool(
        self,
        name: str | None = None,
        *,
        effect: Effect = ...,
        target: str | Callable[..., object] | None = ...,
        key: str | Callable[..., object] | None = ...,
        secret: Names = ...,
        ignore: Names = ...,
        unknown_on: Errors = ...,
        no_effect_on: Errors = ...,
        retry_on: Errors = ...,
        timeout: float | None = ...,
        settle_after: float = ...,
        on_unknown: Literal["quarantine", "compensate"] = ...,
        compare: Names | None = ...,
        formerly: Names = ...,
        refusals: Literal["raise"] = ...,
    ) -> signatures.Decorator: ...
    @overload
    def tool(
        self,
        name: str | None = None,
        *,
        refusals: Literal["return"],
        effect: Effect = ...,
        target: str | Callable[..., object] | None = ...,
        key: str | Callable[..., object] | None = ...,
        secret: Names = ...,
        ignore: Names = ...,
        unknown_on: Errors = ...,
        no_effect_on: Errors = ...,
        retry_on: Errors = ...,
        timeout: float | None = ...,
        settle_after: float = ...,
        on_unknown: Literal["quarantine", "compensate"] = ...,
        compare: Names | None = ...,
        formerly: Names = ...,
    ) -> signatures.ReturningDecorator: ...
    def tool(
        self,
        name: Any = None,
        *,
        effect: Effect | None = None,
        target: str | Callable[..., object] | None = None,
        key: str | Callable[..., object] | None = None,
        secret: Names = (),
        ignore: Names = (),
        unknown_on: Errors = (),
        no_effect_on: Errors = (),
        retry_on: Errors = (),
        timeout: float | None = None,
        settle_after: float = 30,
        on_unknown: Literal["quarantine", "compensate"] = "quarantine",
        compare: Names | None = None,
        formerly: Names = (),
        refusals: Literal["raise", "return"] = "raise",
    ) -> Any:
        """Guard a function or method, sync or async. Its signature and docstring stay the same."""
        one_of("refusals", refusals, "raise", "return")
        given_name = None if name is None or callable(name) else checked_name(name, "A tool's name")
        secrets, ignored = _names(secret), _names(ignore)
        compared = None if compare is None else _names(compare)
        former_names = tuple(checked_name(each, "Each of formerly=") for each in _names(formerly))
        if len(former_names) > MAX_FORMER_NAMES:
            raise ValueError(f"formerly= takes at most {MAX_FORMER_NAMES} names.")

        def decorate(function: Any) -> Any:
            if isinstance(function, staticmethod | classmethod):
                return type(function)(decorate(function.__func__))
            tool_name = given_name or default_name(function)
            parameters = Parameters(
                function, tool=tool_name, ignore=ignored, secret=secrets, compare=compared or ()
            )

            def template(spec: str | Callable[..., object] | None, option: str) -> Template | None:
                made = None if spec is None else Template(spec, option=option, tool=tool_name)
                if made is not None and not parameters.takes_any_keyword:
                    made.check(parameters.names, secrets)
                return made

            options = Options(
                effect,
                template(target, "target"),
                template(key, "key"),
                secrets,
                unknown_on,
                no_effect_on,
                retry_on,
                timeout,
                settle_after,
                on_unknown,
                compared,
                former_names,
                refusals,
            )
            tool = Tool(tool_name, function, parameters, options)
            if options.retry_on and tool.form in ("generator", "async_generator"):
                raise ValueError("retry_on= cannot take back what a generator has yielded.")
            self._runtime.registry.add(tool, named_by_user=given_name is not None)
            guarded = guard(self._runtime, function, lambda args, kwargs: tool, refusals)
            guarded.reconcile = partial(tool.hooks.register, "reconcile")
            guarded.compensate = partial(tool.hooks.register, "compensate")
            return guarded

        return decorate(name) if callable(name) else decorate

    @overload
    def executor(self, function: Callable[P, R], /) -> signatures.GuardedExecutor[P, R]: ...
    @overload
    def executor(
        self,
        /,
        *,
        schemas: Schemas | None = ...,
        settle_after: float = ...,
        refusals: Literal["raise"] = ...,
    ) -> signatures.ExecutorDecorator: ...
    @overload
    def executor(
        self,
        /,
        *,
        refusals: Literal["return"],
        schemas: Schemas | None = ...,
        settle_after: float = ...,
    ) -> signatures.ReturningExecutorDecorator: ...
    def executor(
        self,
        function: Any = None,
        /,
        *,
        schemas: Schemas | None = None,
        settle_after: float = 30,
        refusals: Literal["raise", "return"] = "raise",
    ) -> Any:
        """Guard a dispatcher `execute(name, args)`. Its tools' options come from the policy."""
        one_of("refusals", refusals, "raise", "return")

        def decorate(function: Any) -> Any:
            dispatcher = Dispatcher(
                function, schemas, Options(settle_after=settle_after, refusals=refusals)
            )
            self._runtime.registry.dispatchers.append(dispatcher)
            guarded = guard(self._runtime, function, dispatcher.tool_called, refusals)
            guarded.reconcile = lambda name: partial(dispatcher.hooks(name).register, "reconcile")
            guarded.compensate = lambda name: partial(dispatcher.hooks(name).register, "compensate")
            return guarded

        return decorate if function is None else decorate(function)


def _names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
