"""A tool's arguments: bound to their names, converted for the log, and rebuilt from it."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import attrs

from wal_gateway.errors import NOT_SET_UP, BadArguments
from wal_gateway.gateway.json_schemas import argument_defaults, argument_types
from wal_gateway.gateway.schemas import Schema, resolved_hints, schema_of
from wal_gateway.records import values
from wal_gateway.records.values.tags import TAG
from wal_gateway.text import did_you_mean

_Parameter = inspect.Parameter


def convert_arguments(
    tool: str,
    arguments: Mapping[str, Any],
    secret: Collection[str] = (),
    ignore: Collection[str] = (),
) -> values.Json:
    converter, tree = values.Converter(), {}
    for name, value in arguments.items():
        if name in ignore:
            continue
        try:
            tree[name] = values.secret_tree(value) if name in secret else converter.tree(value)
        except values.Unconvertible as error:
            fact = f"{tool} did not run: its argument {name!r} cannot be recorded, as {error}."
            raise BadArguments(
                f"{fact} Pass plain data, or leave the parameter out of the log with "
                f"ignore=[{name!r}]."
            ).telling_model(fact) from None
    if TAG in tree or not all(map(str.isascii, tree)):
        # Names from a model's JSON may need a tagged form themselves.
        pairs = [[converter.tree(name), value] for name, value in tree.items()]
        if any(type(name) is not str or name == TAG for name, _ in pairs):
            return {TAG: "map", "v": pairs}
    return tree


def defaulted(bound: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """The arguments that have their default, whether or not it was given."""
    return [name for name in defaults if name in bound and _is_same(bound[name], defaults[name])]


def _is_same(value: Any, default: Any) -> bool:
    if value is default or isinstance(value, bool) or isinstance(default, bool):
        return value is default
    try:
        return bool(value == default)
    except Exception:  # a class may compare as it likes
        return False


class Parameters:
    """What `**kwargs` collects counts as arguments of their own names, so that rules see them."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        tool: str,
        ignore: Sequence[str] = (),
        secret: Sequence[str] = (),
        compare: Sequence[str] = (),
    ) -> None:
        self._function, self._tool = function, tool
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters
        kinds = {parameter.kind: name for name, parameter in parameters.items()}
        self._positionals = kinds.get(_Parameter.VAR_POSITIONAL)
        self._keywords = kinds.get(_Parameter.VAR_KEYWORD)
        self.takes_any_keyword = self._keywords is not None
        self.names = [name for name in parameters if name != self._keywords]
        for option, given in (("ignore", ignore), ("secret", secret), ("compare", compare)):
            for name in given:
                if name not in parameters and not self.takes_any_keyword:
                    raise ValueError(
                        f"{option}= names {name!r}, and {tool} has no such parameter. "
                        + did_you_mean(name, self.names, "Correct it, or remove it.")
                    )
        receiver = [name for name in self.names[:1] if name in ("self", "cls")]
        self._ignore, self._secret = frozenset((*ignore, *receiver)), frozenset(secret)
        if hidden := (self._ignore | self._secret).intersection(compare):
            raise ValueError(
                f"compare= names {min(hidden)!r}, which is secret or ignored, and never counts."
            )
        self.has_hidden_input = bool(self._ignore or self._secret)
        self.defaults = {
            name: () if name == self._positionals else parameter.default
            for name, parameter in parameters.items()
            if name not in self._ignore
            and (parameter.default is not _Parameter.empty or name == self._positionals)
        }
        self._is_simple = kinds.keys() <= {_Parameter.POSITIONAL_OR_KEYWORD}

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        """Not before the first call: an annotation may name a class that is defined later."""
        return resolved_hints(self._function)

    @functools.cached_property
    def schemas(self) -> dict[str, Schema]:
        hidden = self._ignore | self._secret
        found = {name: schema_of(self._hint(name)) for name in self.names if name not in hidden}
        return {name: schema for name, schema in found.items() if schema}

    @property
    def recorded_names(self) -> list[str]:
        return [name for name in self.names if name not in self._ignore | self._secret]

    @property
    def result_type(self) -> Any:
        return self._hints.get("return", Any)

    def _hint(self, name: str) -> Any:
        hint = self._hints.get(name if name in self.names else self._keywords or "", Any)
        if name == self._positionals:
            return tuple[hint, ...]  # type: ignore[valid-type]
        if name in self.names and self._signature.parameters[name].default is None:
            return hint | None if hasattr(type(hint), "__or__") else hint
        return hint

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if self._is_simple and not kwargs and len(args) == len(self.names):
            return dict(zip(self.names, args, strict=True))
        try:
            binding = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._tool}(): {error}") from None
        binding.apply_defaults()
        bound = binding.arguments
        extra = bound.pop(self._keywords) if self._keywords else {}
        if clashes := extra.keys() & bound.keys():
            raise BadArguments(
                f"{self._tool} did not run: two of its arguments are named {min(clashes)!r}, and "
                "a rule could see only one. Leave the keyword argument out."
            ).telling_model(NOT_SET_UP)
        return {**bound, **extra}

    def convert(self, bound: dict[str, Any], more_secret: Sequence[str] = ()) -> values.Json:
        secret, ignore = self._secret.union(more_secret), self._ignore
        if self._keywords in secret:
            secret |= bound.keys() - self.names
        if self._keywords in ignore:
            ignore |= bound.keys() - self.names
        return convert_arguments(self._tool, bound, secret, ignore)

    def rebuild(self, tree: values.Json) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self._ignore:
            raise values.Unconvertible(f"its parameter {min(self._ignore)!r} is not recorded")
        kwargs = values.restore_exactly(tree, self.all_hints)
        args: list[Any] = []
        try:
            for name, parameter in self._signature.parameters.items():
                if parameter.kind is _Parameter.VAR_POSITIONAL:
                    args += kwargs.pop(name, ())
                elif parameter.kind < _Parameter.VAR_POSITIONAL:
                    args.append(kwargs.pop(name) if name in kwargs else self.defaults[name])
            self._signature.bind(*args, **kwargs)
        except (KeyError, TypeError):
            raise values.Unconvertible("the tool's parameters have changed since") from None
        return tuple(args), kwargs

    @property
    def all_hints(self) -> Any:
        return tuple[tuple(self._hints.values())]  # type: ignore[misc]


@attrs.frozen
class MappingArguments:
    """The shape of a tool whose arguments are one mapping, as a model gives them."""

    name: str
    schemas: Mapping[str, Mapping[str, Any]]
    defaults: Mapping[str, Any]
    # Picks the mapping out of an executor's own arguments. A framework hands over nothing else.
    pick: Callable[..., Any] | None = None
    has_hidden_input: bool = False
    result_type: Any = Any
    # The classes that recorded arguments may be rebuilt from.
    all_hints: Any = Any
    # If given, a call must have these arguments, and none that `schemas` lacks.
    required: Sequence[str] | None = None

    @property
    def recorded_names(self) -> list[str]:
        return sorted(self.schemas)

    @classmethod
    def of(cls, name: str, schema: Mapping[str, Any], **more: Any) -> Self:
        return cls(name, argument_types(schema), argument_defaults(schema), **more)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """With the schema's defaults, as rules should see them."""
        given = args[0] if self.pick is None else self.pick(args, kwargs)
        given = {} if given is None else given
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise BadArguments(
                f"{self.name} did not run: its arguments must be a mapping of names to values, "
                f"not {type(given).__name__}. If they arrive as JSON text, parse them first."
            )
        bound = {**given, **{name: v for name, v in self.defaults.items() if name not in given}}
        if self.required is not None:
            # The tool would raise a TypeError, which holds its key against the corrected call.
            if missing := [name for name in self.required if name not in bound]:
                raise BadArguments(f"{self.name} did not run: it needs {', '.join(missing)}.")
            if bound.keys() - self.schemas.keys():
                takes = f"only {', '.join(self.schemas)}" if self.schemas else "no arguments"
                raise BadArguments(f"{self.name} did not run: it takes {takes}.")
        return bound

    def convert(self, bound: dict[str, Any], more_secret: Sequence[str] = ()) -> values.Json:
        return convert_arguments(self.name, bound, more_secret)

    def rebuild(self, tree: values.Json) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.pick is None or self.has_hidden_input:
            raise values.Unconvertible("its executor takes more than a name and arguments")
        return (self.name, values.restore_exactly(tree, Any)), {}
