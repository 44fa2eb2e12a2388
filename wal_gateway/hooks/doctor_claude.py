"""Why Claude Code would not run the hooks that its settings hold."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wal_gateway.errors import GatewayError
from wal_gateway.hooks.install_scope import Scope
from wal_gateway.hooks.installation import Installation
from wal_gateway.hooks.settings import Settings, host_folder

FIRST_WITH_ON_FAILURE = (2, 1, 295)
MANAGED_FOLDERS = (
    Path("/etc/claude-code"),
    Path("/Library/Application Support/ClaudeCode"),
    Path(r"C:\Program Files\ClaudeCode"),
)
_MODES_WITHOUT_HOOKS = ("CLAUDE_CODE_SAFE_MODE", "CLAUDE_CODE_SIMPLE")


def settings_problems() -> Iterator[str]:
    managed = [host_folder("claude-code") / "remote-settings.json"]
    for folder in filter(Path.is_absolute, MANAGED_FOLDERS):
        managed += sorted(folder.glob("managed-settings.d/*.json"), reverse=True)
        managed.append(folder / "managed-settings.json")
    here, project = Scope(Path.cwd()), Scope.for_install(is_user=False)
    others = [scope.settings_path("claude-code") for scope in (project, here, Scope(None))]
    others.insert(2, Path.cwd() / ".claude" / "settings.json")

    path, value = _deciding("disableAllHooks", managed + others)
    if value is True:
        yield f'{path} turns every hook off. Take "disableAllHooks" out of it.'
    for key in ("allowManagedHooksOnly", "strictPluginOnlyCustomization"):
        path, value = _deciding(key, managed)
        if value is True or (isinstance(value, list) and "hooks" in value):
            yield f'"{key}" in {path} excludes your own hooks. Ask your administrator.'
    for name in _MODES_WITHOUT_HOOKS:
        if os.environ.get(name, "").lower() in ("1", "true", "yes", "on"):
            yield f"The variable {name} turns every hook off. Unset it."


def _deciding(key: str, paths: list[Path]) -> tuple[Path | None, Any]:
    """The first file that has the key overrides the rest. One that is broken is not used."""
    for path in paths:
        with contextlib.suppress(GatewayError, KeyError):
            return path, Settings.read(path).value[key]
    return None, None


def program_problems(program: str, installation: Installation, path: Path) -> Iterator[str]:
    try:
        said = _output(program, "--version")
        version = re.search(r"(\d+)\.(\d+)\.(\d+)", said)
        if not version or tuple(map(int, version.groups())) < FIRST_WITH_ON_FAILURE:
            yield (
                f"Claude Code {version[0] if version else 'of an unknown version'} runs a tool "
                "when its hook cannot start or is late. Update it to "
                f"{'.'.join(map(str, FIRST_WITH_ON_FAILURE))} or later."
            )
            return
        report = _output(program, "doctor")
    except (OSError, subprocess.SubprocessError) as error:
        yield f"{program} could not be asked about its settings: {error}"
        return
    # One value of the wrong type makes it drop the whole file. For less, it says what it left out.
    for fault in re.findall(rf"^- {re.escape(str(path))}\W+(.+)", report, re.MULTILINE):
        if not re.search(r"\b(skipped|ignored)\b", fault):
            yield f"Claude Code does not load {path}. Correct this in it: {fault}"


def _output(*command: str) -> str:
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
        timeout=60,
    ).stdout
