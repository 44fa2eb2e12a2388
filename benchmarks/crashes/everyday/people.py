"""The users, who want operations done, and the operator, who takes the way out of each hold."""

import collections
import itertools
import random

import attrs

from wal_gateway import Applied, Gateway, GatewayError

from .events import Call, Event, Events
from .program import EXITS, FATES, Step, Turn, look_up
from .tools import TOOLS, Deploy

HOLDS = ("OutcomeUnknown", "AlreadyDone", "RecordedFailure", "KeyConflict", "Denied")
_USERS = ("ann", "bob", "cy")
_EXIT_POINTS = ("before the request", "after the request", "after the request", "after the answer")
_MISHAPS = [fate for fate in FATES if fate not in ("succeeds", "outlasts its timeout")]


@attrs.frozen
class Caller:
    """All share the default principal, but for one colleague. Sam owns that principal's scripts."""

    user: str
    style: str
    run: str = ""
    is_script: bool = False

    @property
    def principal(self) -> str | None:
        return self.user if self.user == "colleague" else None

    def call(
        self,
        number: int,
        turn: int,
        deploy: Deploy,
        operation: int,
        tool: str,
        subject: str,
        wording: int,
    ) -> Call:
        parameters = TOOLS[tool].parameters
        secret = f"token-{deploy.rotations}" if "token" in parameters else ""
        return Call(
            number,
            operation,
            tool,
            subject,
            self.user,
            self.principal,
            self.style,
            self.run or f"turn-{turn}",
            turn,
            deploy.name(tool),
            deploy.formerly(tool),
            "key" in deploy.options(tool),
            f"Wording {wording} of the note" if "text" in parameters else "",
            f"password-{operation}" if "password" in parameters else secret,
        )


@attrs.define
class Operation:
    number: int
    tool: str
    subject: str
    caller: Caller
    wording: int = 0
    last: Call | None = None
    answer: Event | None = None
    # A way out has been taken, so the next call is the one that was held.
    is_released: bool = False
    is_deliberate: bool = False
    is_done: bool = False


class People:
    def __init__(
        self, events: Events, chance: random.Random, tally: collections.Counter[str]
    ) -> None:
        self.deploy = Deploy()
        self._events, self._chance, self._tally = events, chance, tally
        self._operations: list[Operation] = []
        self._numbers = itertools.count()
        self._heard = 0
        self._askers: dict[int, int] = {}
        # A few tools for each log, so that their calls meet.
        self._tools = chance.sample(list(TOOLS), 5)

    @property
    def unfinished(self) -> list[Operation]:
        return [operation for operation in self._operations if not operation.is_done]

    def plan(self, is_script: bool) -> tuple[list[Turn], str]:
        """The turns of one life, and how it ends."""
        chance = self._chance
        waiting = [each for each in self.unfinished if each.caller.is_script == is_script]
        chosen = chance.sample(waiting, min(len(waiting), 4))
        for operation in chosen:
            self._vary(operation)
        callers = [each.caller for each in chosen] + [self._new_caller(is_script)]
        for _ in range(chance.randint(0, 2) if len(waiting) < 6 else 0):
            chosen.append(self._new_operation(chance.choice(callers)))
        chosen = chosen or [self._new_operation(callers[0])]
        chance.shuffle(chosen)
        groups = _by_caller(chosen)
        turns = [self._turn(group, calmly=False) for group in groups[: 1 if is_script else None]]
        for turn in turns:
            turn.fails = not is_script and self._toss(0.1)
        ending = chance.choice([*EXITS, "a normal end"])
        if ending != "a normal end" and self._toss(0.85):
            chance.choice(turns[-1].steps).exit_at = chance.choice(_EXIT_POINTS)
        return turns, ending

    def plan_calmly(self) -> list[tuple[list[Turn], bool]]:
        """Lives in which each unfinished operation is asked for again, and nothing goes wrong."""
        served, scripts = [], []
        for group in _by_caller(self.unfinished):
            (scripts if group[0].caller.is_script else served).append(self._turn(group, True))
        return [([turn], True) for turn in scripts] + ([(served, False)] if served else [])

    def hear(self) -> None:
        """A result counts once its turn is delivered. Until then the caller may lose it."""
        events = self._events.read()
        for event in events.entries[self._heard :]:
            if event.what not in ("ask", "enter", "answer"):
                continue
            call = events.calls[event.number]
            operation = self._operations[call.operation]
            if event.what == "ask":
                operation.last, operation.answer, operation.is_released = call, None, False
            elif event.what == "enter":
                operation.is_deliberate = False
            else:
                operation.answer = event
                operation.is_done = event.note == "result" and call.turn in events.delivered
                if event.note == "ApprovalRequired":
                    self._askers.setdefault(event.action, call.operation)
        self._heard = len(events.entries)

    def held(self) -> list[Operation]:
        notes = (*HOLDS, "ApprovalRequired")
        return [each for each in self.unfinished if each.answer and each.answer.note in notes]

    def release(self, operation: Operation, operator: Gateway, calmly: bool) -> None:
        """Take the way out that the manual gives, telling the truth."""
        answer, operation.answer, operation.is_released = operation.answer, None, True
        try:
            way = self._take_way_out(operation, answer, operator, calmly)
        except (GatewayError, TypeError) as error:
            self._events.add("stuck", answer.number, answer.action, note=f"{error!a}"[:200])
            operation.is_done = True
        else:
            if way:
                self._events.add("way out", answer.number, answer.action, note=way)

    def _take_way_out(
        self, operation: Operation, answer: Event, operator: Gateway, calmly: bool
    ) -> str | None:
        action, caller = operator.action(answer.action), operation.caller
        has_effect = self._events.has_effect(operation.number)
        if answer.note == "ApprovalRequired":
            if action.disposition != "awaiting_approval":
                return None
            if not calmly and self._toss(0.2):
                operator.reject(action.id)
                return "reject"
            operator.approve(action.id)
            is_unknowable = caller.style == "anonymous" and not caller.is_script
            if is_unknowable and TOOLS[operation.tool].has_hidden_input:
                operation.caller = Caller(caller.user, "named", f"request-{operation.number}")
            return "approve"
        if answer.note == "KeyConflict" and action.state == "not_started":
            if action.disposition not in ("awaiting_approval", "approved"):
                return None
            operator.reject(action.id)
            return "reject"
        if answer.note == "Denied":
            if action.disposition != "rejected":
                return None
            if self._askers.get(action.id) == operation.number and self._toss(0.7):
                operator.approve(action.id)
                return "approve"
        elif action.outcome in ("unknown", "failed"):
            may_insist = answer.note == "RecordedFailure" and not operation.last.has_key
            if has_effect or not may_insist or self._toss(0.7):
                operator.resolve(action.id, verdict := look_up(self._events, action))
                is_applied = isinstance(verdict, Applied)
                return "resolve as applied" if is_applied else "resolve as not applied"
        elif action.outcome != "succeeded":  # it was settled meanwhile
            return None
        if has_effect:
            operation.is_done = True
            return "see that it is done"
        operation.is_deliberate = True
        return "again()"

    def _new_caller(self, is_script: bool) -> Caller:
        chance = self._chance
        if is_script:
            style = chance.choice(["implicit", "implicit", "anonymous", "named"])
            return Caller("sam", style, "nightly" if style == "named" else "", True)
        user = chance.choice([*_USERS, *_USERS, "colleague"])
        if self._toss(0.4):
            return Caller(user, "anonymous")
        return Caller(user, "named", f"{user}-{chance.randrange(2)}")

    def _new_operation(self, caller: Caller) -> Operation:
        """Nobody wants two things at once that even they could not tell apart."""
        wanted = {(each.caller.user, each.tool, each.subject) for each in self.unfinished}
        tools = [tool for tool in self._tools if (caller.user, tool, "lobby") not in wanted]
        number, tool = len(self._operations), self._chance.choice(tools or ["refund"])
        subject = f"A-{number}" if "order" in TOOLS[tool].parameters else "lobby"
        self._operations.append(Operation(number, tool, subject, caller))
        return self._operations[-1]

    def _vary(self, operation: Operation) -> None:
        """A retry may be reworded, come in another conversation, or be a colleague's."""
        if operation.is_released or operation.is_deliberate or operation.last is None:
            return
        caller, parameters = operation.caller, TOOLS[operation.tool].parameters
        if "text" in parameters and self._toss(0.5):
            operation.wording += 1
        if "order" in parameters and self._toss(0.15):
            operation.caller = Caller("colleague", "anonymous", "", caller.is_script)
        elif caller.style == "named" and self._toss(0.15):
            operation.caller = attrs.evolve(caller, run=f"{caller.user}-{next(self._numbers)}")

    def _turn(self, operations: list[Operation], calmly: bool) -> Turn:
        turn, steps = next(self._numbers), []
        for operation in operations:
            step = Step(self._call(operation, turn))
            steps.append(step)
            if calmly:
                continue
            tool = TOOLS[operation.tool]
            if "timeout" in tool.options and self._toss(0.3):
                step.fate = "outlasts its timeout"
            elif self._toss(0.45):
                step.fate = self._chance.choice(_MISHAPS)
            # A deliberate repeat is made once, by someone who has checked.
            if not operation.is_deliberate:
                step.has_retry_decorator = self._toss(0.3)
                if "text" in tool.parameters and self._toss(0.3):
                    operation.wording += 1
                    steps.append(Step(self._call(operation, turn), is_a_retry=True))
        return Turn(steps)

    def _call(self, operation: Operation, turn: int) -> Call:
        intent = operation.number, operation.tool, operation.subject, operation.wording
        call = operation.caller.call(next(self._numbers), turn, self.deploy, *intent)
        return call._replace(is_deliberate=operation.is_deliberate)

    def _toss(self, likelihood: float) -> bool:
        return self._chance.random() < likelihood


def _by_caller(operations: list[Operation]) -> list[list[Operation]]:
    groups = collections.defaultdict(list)
    for operation in operations:
        groups[operation.caller].append(operation)
    return list(groups.values())
