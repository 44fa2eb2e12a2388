"""All that differs between operating systems. No other package asks which one it is on.

`posix.py` and `windows.py` define the same names, and `posix.py` says what each promises. Child
processes are in `platforms.processes`, which a guarded call does not import.
"""

import os
import sys
import time
from typing import Self

if sys.platform == "win32":
    from wal_gateway.platforms import windows as _system
else:
    from wal_gateway.platforms import posix as _system

IS_WINDOWS = sys.platform == "win32"

ReplacingLock = _system.ReplacingLock
cache_folder = _system.cache_folder
can_write_in = _system.can_write_in
copy_access = _system.copy_access
create_private_file = _system.create_private_file
elapsed_ns = _system.elapsed_ns
host_name = _system.host_name
is_alive = _system.is_alive
is_listening = _system.is_listening
is_private = _system.is_private
make_private_folder = _system.make_private_folder
open_file = _system.open_file
open_plain_file = _system.open_plain_file
publish = _system.publish
quote_argument = _system.quote_argument
read_at = _system.read_at
register_at_fork = _system.register_at_fork
remove = _system.remove
replace = _system.replace
state_folder = _system.state_folder
sync_path = _system.sync_path
try_lock = _system.try_lock
unlock = _system.unlock
use_utf8_streams = _system.use_utf8_streams
user_id = _system.user_id
wait_for_socket = _system.wait_for_socket
write_at = _system.write_at

_POLL_SECONDS = 0.001


class Lock:
    """A lock among processes, which the system frees if its holder is killed.

    It is on a file, which is made if it is missing, or on a folder that exists. Two locks on one
    path exclude each other even within a process. It hinders nobody from reading or writing.
    """

    def __init__(self, path: str | os.PathLike[str], *, is_folder: bool = False) -> None:
        if is_folder:
            self._descriptor = _system.open_folder_to_lock(path)
        else:
            self._descriptor = open_file(path, os.O_RDONLY | os.O_CREAT)

    def acquire(self, seconds: float = 0, *, shared: bool = False) -> bool:
        """False if another has held it for `seconds`. Its holder must not acquire it again."""
        deadline = time.monotonic() + seconds
        while not try_lock(self._descriptor, shared=shared):
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def release(self) -> None:
        """Does nothing if it is not held."""
        unlock(self._descriptor)

    def close(self) -> None:
        """Gives up this process's part in the lock. A forked child's does not end its parent's."""
        _system.close_locked(self._descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.release()  # closing is not enough if the process has forked
        finally:
            self.close()
