"""Whether a host will call the guard in this folder, and whether the guard answers."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.hooks import doctor_claude, doctor_codex
from wal_gateway.hooks.install_scope import Scope
from wal_gateway.hooks.installation import Host, Installation
from wal_gateway.hooks.probe import probe
from wal_gateway.hooks.settings import HOST_NAMES, Settings, group_for


@attrs.frozen
class Diagnosis:
    host: Host
    project: Path | None
    # Each names a cause and its remedy. The guard is live if there is none.
    problems: list[str]
    notes: list[str] = attrs.Factory(list)
    installation: Installation | None = None
    answer_seconds: float | None = None
    # When the host last called the hook, in Unix seconds.
    last_called: float | None = None


def diagnose(hosts: list[Host]) -> list[Diagnosis]:
    """One for each installation that bears on this folder."""
    return [
        _diagnose(host, scope)
        for host in hosts
        for scope in Scope.around_here()
        if host in scope.hosts or _has_handlers(host, scope)
    ]


def _has_handlers(host: Host, scope: Scope) -> bool:
    path = scope.settings_path(host)
    if scope.project and path == Scope(None).settings_path(host):
        return False
    try:
        return Settings.read(path).is_guarded
    except GatewayError:
        return False


def _diagnose(host: Host, scope: Scope) -> Diagnosis:
    again = f"Run `wal-gateway hook install {host}{scope.option}`."
    path = scope.settings_path(host)
    if host not in scope.hosts:
        problem = f"The hooks in {path} were installed for another folder or user. {again}"
        return Diagnosis(host, scope.project, [problem])
    try:
        installation, settings = scope.installation(host), Settings.read(path)
    except GatewayError as error:
        return Diagnosis(host, scope.project, [str(error)])
    if fault := next(_install_problems(installation, settings), None):
        return Diagnosis(host, scope.project, [f"{fault} {again}"], installation=installation)
    answer = probe(installation, Path.cwd())
    if answer.seconds >= installation.deadline:  # a busy machine may still have been starting it
        answer = probe(installation, Path.cwd())
    problems, notes = [answer.problem] if answer.problem else [], []
    name = "codex" if host == "codex" else "claude"
    program = shutil.which(name)
    if host == "claude-code":
        problems += doctor_claude.settings_problems()
    if program:
        checks = doctor_codex if host == "codex" else doctor_claude
        problems += checks.program_problems(program, installation, path)
    elif answer.last_event is None:
        problems.append(
            f"`{name}` is not on PATH, and {HOST_NAMES[host]} has never called the hook. Start it "
            "here, send a prompt, and run this again."
        )
    else:
        notes.append(f"`{name}` is not on PATH, so it was not asked whether it loads the hooks.")
    return Diagnosis(
        host, scope.project, problems, notes, installation, answer.seconds, answer.last_event
    )


def _install_problems(installation: Installation, settings: Settings) -> Iterator[str]:
    if not settings.is_guarded:
        yield f"{settings.path} no longer has the hooks."
    if not os.path.exists(installation.python):
        yield f"The hook's Python, {installation.python}, is gone, so every call is blocked."
    for event in installation.events:
        if group_for(installation, event) not in settings.groups(event):
            yield (
                f"The {event} hook in {settings.path} is missing, was edited, or is that of "
                "another copy or version of wal-gateway."
            )
