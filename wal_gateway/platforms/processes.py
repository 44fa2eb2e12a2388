"""Starting and ending processes. `posix_processes.py` says what each name promises."""

import sys

if sys.platform == "win32":
    from wal_gateway.platforms import windows_processes as _system
else:
    from wal_gateway.platforms import posix_processes as _system

KILLED = _system.KILLED
STOP_SIGNALS = _system.STOP_SIGNALS
ProcessTree = _system.ProcessTree
kill_self = _system.kill_self
start_detached = _system.start_detached
