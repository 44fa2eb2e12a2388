"""Only the platform package asks which system this is, or uses what one system lacks."""

import ast
import re
from pathlib import Path

import wal_gateway

PACKAGE = Path(wal_gateway.__file__).parent
MODULES = ("os", "select", "signal", "sys", "time")
OF_ONE_SYSTEM = re.compile(
    r"(fcntl|grp|pty|pwd|resource|termios|_winapi|msvcrt|nt|winreg|ctypes|platform)(\..*)?"
    r"|sys\.(platform|getwindowsversion)|select\.e?poll|time\.clock_gettime.*"
    r"|os\.(name|fork|register_at_fork|get[a-z]*[ug]id|killpg|setsid|pread|pwrite|uname|f?chown"
    r"|O_(DIRECTORY|NOFOLLOW|NONBLOCK|BINARY))|signal\.(SIG(KILL|HUP|ALRM|BREAK)|alarm)"
    r"|wal_gateway\.platforms\.(posix|win).*"
)


def names_in(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in MODULES:
            yield f"{node.value.id}.{node.attr}"


def test_no_other_package_uses_what_differs_by_platform():
    found = {
        path.relative_to(PACKAGE).as_posix(): names
        for path in PACKAGE.rglob("*.py")
        if (names := set(filter(OF_ONE_SYSTEM.fullmatch, names_in(path))))
    }
    assert {"fcntl", "sys.platform", "os.pread"} <= found["platforms/posix.py"]
    assert {path: names for path, names in found.items() if not path.startswith("platforms/")} == {}
