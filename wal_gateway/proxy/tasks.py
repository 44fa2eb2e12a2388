"""Calls that the server goes on with as tasks. Each is unknown until its result passes by."""

import threading
from concurrent.futures import Future

from wal_gateway.gateway.admitted import ErrorResult
from wal_gateway.gateway.invoke import Completion
from wal_gateway.proxy import jsonrpc
from wal_gateway.proxy.jsonrpc import Json
from wal_gateway.proxy.peers import Unanswered
from wal_gateway.proxy.results import completion_of

MAX_OPEN_TASKS = 1024


class RunsAsTask(Unanswered):
    """The server gave a handle in place of a result."""


class Tasks:
    def __init__(self) -> None:
        self._open: dict[str, Future[Completion]] = {}
        self._mutex = threading.Lock()

    def completion_of(self, answer: Json) -> Completion | None:
        """What to record for now, if the answer is a task's handle."""
        result = answer.get("result")
        if jsonrpc.dig(result, "resultType") == "task":
            id = jsonrpc.dig(result, "taskId") or jsonrpc.dig(result, "task", "taskId")
        elif jsonrpc.dig(result, "task") is not None:
            id = jsonrpc.dig(result, "task", "taskId")
        else:
            return None
        handed_off = RunsAsTask(f"The server runs it as the task {id!r}.")
        if not isinstance(id, str):
            return Completion(error=handed_off)
        with self._mutex:
            self._end(id, _unknown("The server gave its id to another task."))
            if len(self._open) >= MAX_OPEN_TASKS:
                self._end(next(iter(self._open)), _unknown("Too many later tasks were open."))
            end = self._open[id] = Future()
        return Completion(error=handed_off, straggler=end)

    def is_asked_about(self, request: Json) -> bool:
        id = jsonrpc.dig(request, "params", "taskId")
        return (
            request.get("method") in ("tasks/get", "tasks/result", "tasks/cancel")
            and jsonrpc.is_id(request.get("id"))
            and isinstance(id, str)
            and id in self._open
        )

    def observe(self, request: Json, answer: Json) -> None:
        if completion := _task_completion(request["method"], answer):
            with self._mutex:
                self._end(request["params"]["taskId"], completion)

    def abandon(self) -> None:
        with self._mutex:
            for id in list(self._open):
                self._end(id, _unknown("The proxy ended before the task's result was fetched."))

    def _end(self, id: str, completion: Completion) -> None:
        if end := self._open.pop(id, None):
            end.set_result(completion)


def _task_completion(method: str, answer: Json) -> Completion | None:
    result = answer.get("result")
    if not isinstance(result, dict):
        return None  # the error may be about the question, and not from the tool
    if method == "tasks/result":
        return _final(answer)
    status = result.get("status")
    if status == "completed" and "result" in result:  # the tasks extension of 2026-07-28
        return _final({"result": result["result"]})
    if status == "failed":
        return Completion(error=ErrorResult(jsonrpc.encode(result).decode()))
    return _unknown("The task was cancelled.") if status == "cancelled" else None


def _final(answer: Json) -> Completion:
    completion = completion_of(answer)
    is_settled = isinstance(completion.error, ErrorResult | None)
    return completion if is_settled else _unknown("The task ended without a tool's result.")


def _unknown(why: str) -> Completion:
    return Completion(error=Unanswered(why))
