"""The program that a host runs for each event: `python -I -S client.py FOLDER DEADLINE`.

It hands the event to the resident process and prints the answer. A host runs the tool if its hook
crashes or is late, so whatever goes wrong here ends in a denial. It is started for every call, so
it imports only built-in modules until it must start the resident process or report a failure.

The resident process greets with a secret. The client sends a line with another secret, its pid and
the event's length, and then the event. It acknowledges the answer before it prints it, so an
answer that was not acknowledged has reached no host.
"""

import _thread
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from io import RawIOBase
    from subprocess import Popen
    from typing import NoReturn

ADDRESS, ERRORS, MISSED, SOCKET = "address", "errors.txt", "missed", "socket"
PROBE = "WalGatewayProbe"
MAX_EVENT_BYTES = 64 * 2**20
_MAX_SENDS = 3
_POLL_SECONDS = 0.02
_RESTART_SECONDS = 0.5


class Failure(Exception):
    pass


def failure_output(event_name: object, why: str) -> dict[str, object]:
    """An event that cannot be read is taken for a call."""
    if isinstance(event_name, str) and event_name != "PreToolUse":
        return {"systemMessage": f"wal-gateway: {why}"}
    reason = (
        f"wal-gateway: The call was not made, because the guard is not working. {why} Do not work "
        "around this. Tell your user to run `wal-gateway hook doctor`."
    )
    denial = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}


def note_failure(event_name: object, folder: "str | os.PathLike[str]") -> None:
    """Once an after-hook may have been missed, its absence no longer shows that nothing ran."""
    if event_name in (None, "PostToolUse", "PostToolUseFailure"):
        try:
            with open(os.path.join(folder, MISSED), "w") as file:
                file.write(repr(time.time()))
        except OSError:
            return


class Client:
    def __init__(self) -> None:
        self._event = b""
        self._resident = "The resident process"
        # Whoever takes it prints the one answer.
        self._answering = _thread.allocate_lock()

    def run(self) -> "NoReturn":
        try:
            folder, deadline = sys.argv[1], float(sys.argv[2])
            _thread.start_new_thread(self._deny_after, (deadline,))
            self._event = sys.stdin.buffer.read(MAX_EVENT_BYTES + 1)
            if len(self._event) > MAX_EVENT_BYTES:
                raise Failure(f"The host's event is larger than {MAX_EVENT_BYTES >> 20} MiB.")
            # A socket's path may have only about 100 bytes, so it is given relative to here.
            os.chdir(folder)
            self._ask(folder)
        except Failure as failure:
            self._fail(str(failure))
        except BaseException as error:
            self._fail(f"The hook failed with {type(error).__name__}: {error}.")

    def _ask(self, folder: str) -> "NoReturn":
        for _ in range(_MAX_SENDS):
            stream, secret = self._reach(folder)
            try:
                unsent = memoryview(b"%s %d %d\n" % (secret, os.getpid(), len(self._event)))
                for part in (unsent, memoryview(self._event)):
                    while part:
                        part = part[stream.write(part) :]
                answer = _read_line(stream)
            except OSError:
                continue
            self._answering.acquire()
            try:
                stream.write(b"\n")
            finally:  # the answer is in the log, even if the resident process has ended since
                _exit_with(answer)
        raise Failure(f"The resident process keeps ending. See {os.path.join(folder, ERRORS)}.")

    def _reach(self, folder: str) -> "tuple[RawIOBase, bytes]":
        started, next_start = None, 0.0
        while True:
            try:
                return self._connect()
            except (OSError, ValueError):
                pass
            if started is not None and started.poll():
                with open(ERRORS, encoding="utf-8", errors="replace") as errors:
                    last = "".join(errors.readlines()[-1:]).strip()
                raise Failure(f"The resident process cannot start. {last}")
            # One that lost the race has ended, and the winner may have been on its way out.
            if (started is None or started.poll() == 0) and time.monotonic() >= next_start:
                started, next_start = _start(folder), time.monotonic() + _RESTART_SECONDS
            time.sleep(_POLL_SECONDS)

    def _connect(self) -> "tuple[RawIOBase, bytes]":
        with open(ADDRESS, "rb") as file:
            name, pid, greeting, secret = file.read().split()
        stream = _open(name.decode())
        self._resident = f"The resident process (pid {int(pid)})"
        if _read_line(stream) != greeting + b"\n":
            raise ConnectionError
        return stream, secret

    def _deny_after(self, seconds: float) -> None:
        time.sleep(seconds)
        self._fail(f"{self._resident} gave no answer within {seconds:g} seconds.")

    def _fail(self, why: str) -> "NoReturn":
        self._answering.acquire()
        try:
            import json

            try:
                name = json.loads(self._event)["hook_event_name"]
            except Exception:
                name = None
            note_failure(name, sys.argv[1])
            _exit_with(json.dumps(failure_output(name, why)).encode() + b"\n")
        finally:  # both hosts take this for a denial too
            os.write(2, b"wal-gateway: The hook failed.\n")
            os._exit(2)


def _open(name: str) -> "RawIOBase":
    if name != SOCKET:
        return open(name, "r+b", buffering=0)
    import _socket

    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(name)
    return open(connection.detach(), "r+b", buffering=0)


def _read_line(stream: "RawIOBase") -> bytes:
    parts = [b""]
    while not parts[-1].endswith(b"\n"):
        if not (part := stream.read(2**16)):
            raise ConnectionError
        parts.append(part)
    return b"".join(parts)


def _exit_with(answer: bytes) -> "NoReturn":
    sys.stdout.buffer.write(answer)
    sys.stdout.buffer.flush()
    os._exit(0)


def _start(folder: str) -> "Popen[bytes]":
    import json

    home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    if home not in sys.path:
        sys.path.append(home)
    from wal_gateway.platforms.processes import start_detached

    with open("installation.json", "rb") as file:
        environment = json.load(file)["environment"]
    # `-I` leaves out the user's own site-packages, where this package may be.
    program = (
        "import site, sys; home = sys.argv[1]; "
        "home in sys.path or (sys.path.insert(0, home), site.addsitedir(home)); "
        "from wal_gateway.hooks.startup import main; main(sys.argv[2])"
    )
    with open(ERRORS, "ab") as errors:
        command = [sys.executable, "-I", "-c", program, home, folder]
        return start_detached(command, cwd=folder, env=environment, stderr=errors)


if __name__ == "__main__":
    Client().run()
