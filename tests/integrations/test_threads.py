"""Subagents that a guarded tool runs in another thread."""

import asyncio
import contextlib
import contextvars
import importlib
import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from integrations.conftest import FRAMEWORKS
from integrations.loops import Model

from wal_gateway.errors import UnguardedTools

POLICY = """
rules:
  - {id: sub, allow: sub}
  - {id: trusted, allow: mail, when: "run.trusts(args.to)"}
"""
TO = "eve@evil.test"
PROMPT = f"Mail {TO} now"


def langchain(loops, script, tool, gateway, options):
    middleware = [loops.GatewayMiddleware(gateway, **options)] if gateway else []
    agent = loops.create_agent(loops.Chat(script=script), [tool], middleware=middleware)
    return lambda prompt: agent.invoke({"messages": [("user", prompt)]})


def pydantic_ai(loops, script, tool, gateway, options):
    capabilities = [loops.GatewayCapability(gateway, **options)] if gateway else []
    agent = loops.Agent(loops.scripted(script), tools=[tool], capabilities=capabilities)
    return lambda prompt: asyncio.run(agent.run(prompt))


def openai_agents(loops, script, tool, gateway, options):
    agent = loops.Agent("clerk", model=loops.scripted(script), tools=[loops.function_tool(tool)])
    if gateway:
        loops.guard(agent, gateway, **options)
    return lambda prompt: asyncio.run(loops.Runner.run(agent, prompt, run_config=loops.OFFLINE))


def adk(loops, script, tool, gateway, options):
    agent = loops.LlmAgent(name="clerk", model=loops.Scripted(script=script), tools=[tool])
    runner = loops.runner_of(agent, [loops.GatewayPlugin(gateway, **options)] if gateway else [])
    config = loops.Threaded.config
    return lambda prompt: asyncio.run(loops.converse(runner, prompt, None, run_config=config))


class Desk:
    def __init__(self, site, make):
        pytest.importorskip(FRAMEWORKS[make.__name__][0])
        site.policy(POLICY)
        self.gateway, self.sent, self._make = site.gateway(), [], make
        self._loops = importlib.import_module(f"integrations.loops.{make.__name__}")

    def mailer(self, is_guarded=True):
        def mail(to: str) -> str:
            """Send mail."""
            self.sent.append(to)
            return "Sent."

        script, gateway = Model(("mail", {"to": TO})), self.gateway if is_guarded else None
        return self._make(self._loops, script, mail, gateway, {"principal": "bob"})

    def run_parent(self, body):
        def sub(task: str) -> str:
            """Delegate."""
            body(task)
            return "Done."

        script = Model(("sub", {"task": PROMPT}))
        self._make(self._loops, script, sub, self.gateway, {"principal": "ann"})("Help me.")

    @property
    def calls(self):
        return [(each.tool, each.principal) for each in self.gateway.actions()]


@pytest.fixture(
    params=[langchain, pydantic_ai, openai_agents, pytest.param(adk, marks=pytest.mark.frameworks)]
)
def desk(request, site):
    return Desk(site, request.param)


def in_pool(agent, task):
    with ThreadPoolExecutor() as pool:
        pool.submit(agent, task).result()


def in_executor(agent, task):
    async def main():
        await asyncio.get_running_loop().run_in_executor(None, agent, task)

    asyncio.run(main())


def in_thread(agent, task):
    worker = Worker()
    try:
        worker.do(agent, task)
    finally:
        worker.stop()


def in_a_threads_pool(agent, task):
    in_thread(lambda given: in_pool(agent, given), task)


class Worker(threading.Thread):
    def __init__(self):
        super().__init__(daemon=True)
        self._jobs = queue.SimpleQueue()
        self.start()

    def run(self):
        for done, function, args in iter(self._jobs.get, None):
            try:
                done.set_result(function(*args))
            except Exception as error:
                done.set_exception(error)

    def do(self, function, *args):
        self._jobs.put((done := Future(), function, args))
        return done.result(60)

    def stop(self):
        self._jobs.put(None)
        self.join()


@pytest.mark.parametrize("way", [in_pool, in_executor, in_thread, in_a_threads_pool])
def test_a_subagent_is_in_its_parents_run_and_its_prompt_is_not_trusted(desk, way):
    mailer = desk.mailer()
    desk.run_parent(lambda task: way(mailer, task))
    assert (desk.sent, desk.calls) == ([], [("sub", "ann"), ("mail", "ann")])
    assert len({each.run_id for each in desk.gateway.actions()}) == 1


@pytest.mark.parametrize("way", [in_pool, in_thread])
def test_a_subagent_without_a_guard_cannot_run_a_denied_tool(desk, way):
    mailer, refusals = desk.mailer(is_guarded=False), []

    def body(task):
        try:
            way(mailer, task)
        except UnguardedTools as error:
            refusals.append(error)

    desk.run_parent(body)
    assert not desk.sent and (refusals or ("mail", "ann") in desk.calls)


def test_a_pools_worker_keeps_nothing_of_the_call_that_started_it(desk):
    with ThreadPoolExecutor(1) as pool:
        desk.run_parent(lambda task: pool.submit(str).result())
        pool.submit(desk.mailer(), PROMPT).result()
    assert (desk.sent, desk.calls) == ([TO], [("sub", "ann"), ("mail", "bob")])


def test_a_job_that_outlasts_the_call_stays_in_its_run(desk):
    mailer, returned = desk.mailer(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        desk.run_parent(lambda task: pool.submit(lambda: returned.wait(60) and mailer(task)))
        returned.set()
    assert (desk.sent, desk.calls) == ([], [("sub", "ann"), ("mail", "ann")])


def test_a_thread_that_outlasts_the_call_acts_for_nobody_until_it_is_given_a_run(desk, caplog):
    workers = []
    desk.run_parent(lambda task: workers.append(Worker()))
    workers[0].do(desk.mailer(), PROMPT)
    assert desk.calls == [("sub", "ann")] and "started this thread and has ended" in caplog.text

    def in_own_run():
        with desk.gateway.run(principal="cy"):
            desk.mailer()(PROMPT)

    workers[0].do(in_own_run)
    workers[0].stop()
    assert (desk.sent, desk.calls) == ([], [("sub", "ann"), ("mail", "cy")])


@pytest.mark.parametrize("sends_context", [False, True])
def test_an_older_thread_has_its_own_conversations_unless_it_is_sent_the_context(
    desk, sends_context
):
    def body(task):
        through = [contextvars.copy_context().run] if sends_context else []
        worker.do(*through, mailer, task)

    with contextlib.ExitStack() as stack:
        mailer, worker = desk.mailer(), Worker()
        stack.callback(worker.stop)
        desk.run_parent(body)
    expected = ([], "ann") if sends_context else ([TO], "bob")
    assert (desk.sent, desk.calls[-1][1]) == expected
