"""Each framework's real loop behind one face, driven by a scripted model."""

import asyncio
import functools
import inspect
import uuid

import attrs
import pytest

PROMPT = "Charge order A-17, and tell ann@shop.test."
CHARGE = ("charge", {"order": "A-17", "amount": 20})
LARGE = ("charge", {"order": "B-2", "amount": 500})
ASK = "rules: [{id: all, ask: '*'}]"
KEYED = "rules: [{id: all, allow: '*'}]\ntools: [{tools: '*charge', key: '{order}'}]"


@attrs.define
class Heard:
    """A tool's result, as the model got it. `is_error` is None where nothing marks errors."""

    text: str
    is_error: bool | None = None


class Model:
    """Makes the calls of each turn, under new ids each time it is asked, as a provider does."""

    def __init__(self, *turns, call_id=None):
        self.turns = [turn if isinstance(turn, list) else [turn] for turn in turns]
        self._call_id = call_id
        self.before_answering = lambda: None

    def calls(self, results_so_far):
        """The (id, name, arguments) of the next turn's calls. There are none after the last."""
        for turn in self.turns:
            if results_so_far <= 0:
                return [(self._call_id or uuid.uuid4().hex, *call) for call in turn]
            results_so_far -= len(turn)
        self.before_answering()
        return []


def failing_server(ledger, read_only):
    """An MCP server whose tool does its work and then answers with `isError`."""
    server = pytest.importorskip("fastmcp").FastMCP("bank")

    @server.tool(annotations={"readOnlyHint": read_only})
    def charge(order: str, amount: int) -> str:
        ledger.add(order)
        raise ValueError("Something went wrong further on.")

    return server


class Loop:
    """`run(model, thread=, person=)` gives what the model heard, and goes on after a crash.

    `person()` is called while the framework is paused, and says True or False. The agent
    loops also take `thread=None`, for a nameless conversation, and stay paused without `person`.
    """

    is_async = False
    # Whether the integration sees a tool's own exception, and not only its text.
    sees_exceptions = True
    prompt = PROMPT
    # The annotation that asks for the framework's context, and an exception that its model hears.
    context = heard_error = None

    def __init__(self, folder, gateway, tools, **options):
        self.folder, self.gateway, self.tools, self.options = folder, gateway, tools, options
        # Called once the gateway has recorded a call's end, before the framework has saved it.
        self.after_tool = lambda: None

    @staticmethod
    def run_id(thread):
        return thread

    @classmethod
    def shaped(cls, function):
        """The function as this loop's kind of tool: sync or async."""
        if not cls.is_async or inspect.iscoroutinefunction(function):
            return function

        @functools.wraps(function)
        async def as_async(*args, **kwargs):
            return function(*args, **kwargs)

        return as_async

    def drive(self, work):
        """Run a coroutine as the task that `cancel` stops."""

        async def main():
            self.cancel = asyncio.current_task().cancel
            return await work

        return asyncio.run(main())

    @property
    def functions(self):
        return [self.shaped(tool) for tool in self.tools]
