"""What agent loops need beyond the core: whose run it is, prompts, decorated tools."""

import contextlib
import contextvars
import logging
import os
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, Literal, TypeVar

import attrs

from wal_gateway.authority.messages import Admission, Permit
from wal_gateway.errors import (
    NOT_SET_UP,
    ApprovalRequired,
    Denied,
    GatewayError,
    LogUnavailable,
    UnguardedTools,
)
from wal_gateway.gateway import threads
from wal_gateway.gateway.adapter import Adapter, Decorated, ToolCall
from wal_gateway.gateway.admitted import Admitted, Interpret, Replayed
from wal_gateway.gateway.attributes import attributes_tree
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.gateway.invoke import Completion, invoke
from wal_gateway.gateway.names import checked_name
from wal_gateway.gateway.runs import Position, Run
from wal_gateway.integrations.model_messages import declined, for_model
from wal_gateway.io_mode import ASYNC, IOMode
from wal_gateway.policy.globs import Globs
from wal_gateway.text import visible

T = TypeVar("T")

# Text, or a function of the framework's context.
Name = str | Callable[[Any], str] | None
Attributes = Mapping[str, Any] | Callable[[Any], Mapping[str, Any] | None] | None

_log = logging.getLogger("wal_gateway")
_last_prompts: weakref.WeakKeyDictionary[Run, str | None] = weakref.WeakKeyDictionary()
_permit_watchers: contextvars.ContextVar[tuple[Callable[[], None], ...]] = contextvars.ContextVar(
    "wal_gateway.permit_watchers", default=()
)


class Conversations(Adapter):
    def __init__(
        self,
        gateway: Gateway,
        principal: Name,
        run: Name,
        approver: Name,
        *,
        attributes: Attributes = None,
        trust_prompts: bool = True,
        unguarded: str | Iterable[str] = (),
    ) -> None:
        super().__init__(gateway)
        if not isinstance(trust_prompts, bool):
            raise TypeError("trust_prompts= is True or False.")
        self.trust_prompts = trust_prompts
        self._unguarded = _tool_names(unguarded)
        self._unguarded_globs = Globs(self._unguarded)
        self._names = {"principal": principal, "run": run, "approver": approver}
        for option, given in self._names.items():
            if given is not None and not callable(given):
                checked_name(given, f"{option}=, unless it is a function,")
        if not callable(attributes):
            attributes_tree(attributes)
        self._attributes = attributes
        self._may_trust = True
        threads.notice_threads()
        self.watch(_tell_of_permit)

    def name(self, option: str, context: Any) -> str | None:
        given = self._names[option]
        return (
            name_or_refusal(given(context), f"What {option}= returns") if callable(given) else given
        )

    def is_unguarded(self, name: str) -> bool:
        """Whether the caller has named it in `unguarded=`."""
        return self._unguarded_globs.match(name)

    def refuse_unguarded(self, tools: Mapping[str, str] | Iterable[tuple[str, str]]) -> None:
        """Given each tool that cannot be guarded, with whole sentences on why and what to do."""
        left = {name: why for name, why in dict(tools).items() if not self.is_unguarded(name)}
        if left:
            lines = "".join(f"\n- {visible(name)}: {why}" for name, why in left.items())
            raise UnguardedTools(
                f"The gateway cannot see, record or stop the calls of these tools:{lines}\n"
                f"To let them run all the same, pass unguarded={[*self._unguarded, *left]!r}."
            )

    def locate(
        self,
        context: Any,
        own_run: str,
        *,
        anonymous: bool = False,
        kind: Literal["own", "request"] = "own",
        turn: Hashable = None,
    ) -> Position:
        """`own_run` is the framework's name for the conversation. `position` explains the rest."""
        if position := self.position_around():
            return position
        given, principal = self.name("run", context), self.name("principal", context)
        return self.position(
            given or name_or_refusal(own_run, "The conversation's id"),
            principal,
            is_users_name=given is not None,
            anonymous=anonymous,
            kind=kind,
            turn=turn,
            attributes=self._attributes(context)
            if callable(self._attributes)
            else self._attributes,
        )

    async def declare_prompts(
        self, position: Position, texts: Iterable[str], io_mode: IOMode
    ) -> None:
        """The user's own words. `declare_untrusted` is for all other text."""
        if not self.trust_prompts:
            await self.declare_untrusted(position, "user", texts, io_mode)
            return
        if position.action_id is not None or threads.is_from_a_call():
            return  # inside a tool, the prompt is one that a model wrote
        for number, text in enumerate(texts, 1):
            try:
                await self.declare_prompt(position, f"prompt-{number}", text, io_mode)
            except LogUnavailable:
                raise
            except GatewayError as error:  # rules then trust less, which is safe
                if self._may_trust:
                    _log.warning("The user's prompt was not recorded as trusted: %s", error)
                self._may_trust = False
                return

    async def call(
        self,
        position: Position,
        request: ToolCall,
        function: object,
        body: Callable[[], Any],
        interpret: Interpret,
        io_mode: IOMode,
    ) -> Completion | Replayed:
        """Admit and run a call, unless `function` has the decorator. Refusals are raised."""
        if not self.guards_itself(function):
            admitted = await self.admit(position, request, io_mode)
            if isinstance(admitted, Replayed):
                return admitted
            with inner_refusals(interpret) as watched:
                return await admitted.run(body, watched)
        permits: list[None] = []
        with self.inside(position, request), _on_permit(lambda: permits.append(None)):
            try:
                return await run_decorated(body, interpret, io_mode)
            except GatewayError as error:
                raise (_from_inside(error) if permits else error) from error.__cause__

    async def admit_early(
        self, position: Position, request: ToolCall, decorated: Decorated | None
    ) -> "EarlyCall | Replayed":
        """For a framework that can pause only before it invokes a tool, so must ask that early."""
        admitted = await self.admit(position, request, ASYNC, decorated)
        if isinstance(admitted, Replayed):
            return admitted
        return EarlyCall(self, position, request, admitted, decorated is not None)


@attrs.frozen
class EarlyCall:
    """A call that was admitted in one hook, and is run from another."""

    adapter: Adapter
    position: Position
    request: ToolCall
    admitted: Admitted
    is_decorated: bool

    async def run(self, body: Callable[[], Any], interpret: Interpret) -> Completion:
        if not self.is_decorated:
            with inner_refusals(interpret) as watched:
                return await self.admitted.run(body, watched)
        async with self.admitted.offered():
            with self.adapter.inside(self.position, self.request):
                return await run_decorated(body, interpret, ASYNC)


def users_prompt(position: Position, mark: str | None, *, is_subagent: bool = False) -> str | None:
    """For `Origin.prompt`. A model writes a subagent's prompt, so its user's is the outer one."""
    if not is_subagent and position.action_id is None:
        _last_prompts[position.run] = mark
    return _last_prompts.get(position.run)


def permits_refused() -> contextlib.AbstractContextManager[None]:
    """For a call that a person has said no to, whatever the log says."""

    def stop() -> None:
        raise declined(None)

    return _on_permit(stop)


def _on_permit(watcher: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
    """It sees a decorated tool's admission too, which happens deep inside its framework."""
    return with_variable(_permit_watchers, (*_permit_watchers.get(), watcher))


@contextlib.contextmanager
def with_variable(variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _tell_of_permit(answer: Admission) -> None:
    if isinstance(answer, Permit) and answer.hook is None:
        for watcher in _permit_watchers.get():
            watcher()


async def run_decorated(
    body: Callable[[], Any], interpret: Interpret, io_mode: IOMode
) -> Completion:
    completion = await invoke(body, not io_mode.blocking, io_mode)
    if isinstance(error := interpret(completion).error, GatewayError):
        raise error
    return completion


@contextlib.contextmanager
def inner_refusals(interpret: Interpret) -> Iterator[Interpret]:
    """Raise what the gateway said to a guarded call that the tool made, for the model to hear."""
    errors: list[BaseException | None] = [None]

    def watched(completion: Completion) -> Completion:
        seen = interpret(completion)
        errors.append(seen.error)
        return seen

    yield watched
    if isinstance(error := errors[-1], GatewayError):
        raise _from_inside(error)


def _from_inside(error: GatewayError) -> GatewayError:
    """Nobody is asked about it: trying again would run the outer tool's start again."""
    if not isinstance(error, ApprovalRequired) and error.hold is None:
        return error
    plain = GatewayError(str(error), action_id=error.action_id)
    plain.for_model = for_model(error)
    return plain


def _tool_names(given: str | Iterable[str]) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) and name for name in names):
        raise TypeError("unguarded= is a tool's name or a glob, or a list of them.")
    return names


def name_or_refusal(name: object, what: str) -> str:
    try:
        return checked_name(name, what)
    except (TypeError, ValueError) as error:
        raise Denied(f"No tool ran. {error}").telling_model(NOT_SET_UP) from None


def new_run_id() -> str:
    return f"run-{os.urandom(8).hex()}"


class PerObject(Generic[T]):
    """A value for each object, hashable or not, for as long as the object lives."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def __getitem__(self, owner: object) -> T:
        if id(owner) not in self._values:
            self._values.setdefault(id(owner), self._make(owner))
            weakref.finalize(owner, self._values.pop, id(owner), None)
        return self._values[id(owner)]
