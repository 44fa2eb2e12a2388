"""Installing and removing the guard. Each is planned in full before anything is written."""

import contextlib
import functools
import json
import os
import stat
from collections.abc import Callable
from pathlib import Path

import attrs

from wal_gateway import platforms
from wal_gateway.errors import GatewayError
from wal_gateway.hooks import install_git
from wal_gateway.hooks.install_scope import Scope, guard_folder
from wal_gateway.hooks.installation import FILE, Host, Installation
from wal_gateway.hooks.settings import Settings
from wal_gateway.policy import load_policy
from wal_gateway.store.sqlite.folder import DATABASE

# What the settings had that was empty, which an uninstall could not otherwise tell from ours.
_EMPTY_PARTS = "settings-before.json"


@attrs.frozen
class Step:
    description: str
    perform: Callable[[], object]


@attrs.frozen
class Plan:
    steps: list[Step]
    before: Settings
    after: Settings


def starter() -> bytes:
    """A wheel has it beside this file, and a clone among its other starters."""
    packaged = Path(__file__).with_name("coding-agent.yaml")
    cloned = Path(__file__).parents[2] / "starters" / packaged.name
    return (packaged if packaged.exists() else cloned).read_bytes()


def installation_for(
    host: Host, scope: Scope, policy: Path | None, skips_prompt: bool
) -> Installation:
    if policy is None:
        policy = scope.default_policy
        # A second install keeps the rules that the first was given, and a second host takes them.
        for earlier in sorted(scope.hosts, key=lambda each: each == host):
            with contextlib.suppress(GatewayError):
                policy = scope.installation(earlier).policy
    policy = policy.expanduser().resolve()
    if scope.project and guard_folder().is_relative_to(scope.project):
        raise GatewayError(
            f"{scope.project} holds the guard's own folder, {guard_folder()}, so it cannot be a "
            "project. Go to a project's folder, or give --user to guard all of them."
        )
    if scope.project and policy.is_relative_to(scope.project):
        raise GatewayError(
            f"{policy} is inside the project, where a pull or the agent could change the rules. "
            "Copy it to another folder, and give that copy to --policies."
        )
    return Installation(host, scope.folder / host, scope.log, policy, scope.project, skips_prompt)


def plan_install(installation: Installation) -> Plan:
    scope, policy = Scope(installation.project), installation.policy
    before = Settings.read(scope.settings_path(installation.host))
    after, steps = before.with_guard(installation), []
    if scope.project and install_git.is_tracked(before.path, scope.project):
        raise GatewayError(
            f"Git tracks {before.path}, and the hook names paths that only this machine has. "
            "Give --user, which changes nothing in the project."
        )
    if policy.exists():
        load_policy(policy)
    elif policy.suffix.lower() in (".yaml", ".yml"):
        steps.append(Step(f"write the starter policy to {policy}", lambda: _write_starter(policy)))
    else:
        raise GatewayError(f"{policy} does not exist. Name your rules, or a new .yaml file.")
    if not (installation.log / DATABASE).exists():
        steps.append(Step(f"create the log in {installation.log}", installation.create_log))
    if not _is_saved(installation):
        steps.append(Step(f"record these choices in {installation.file}", installation.save))
    if scope.project and install_git.is_exposed(before.path, scope.project):
        exclude = functools.partial(install_git.exclude, before.path, scope.project)
        steps.append(Step(f"have Git ignore {before.path} in this clone", exclude))

    def add_hooks() -> None:
        if not before.is_guarded:
            (installation.folder / _EMPTY_PARTS).write_text(json.dumps(before.empty_parts()))
        _replace(before, after)

    if after != before:  # last, so that no host calls a guard that is not ready
        _require_writable(before.path)
        mark = ", and drop its byte order mark" if before.has_bom != after.has_bom else ""
        steps.append(Step(f"put the hooks in {before.path}{mark}", add_hooks))
    return Plan(steps, before, after)


def plan_uninstall(host: Host, scope: Scope) -> Plan:
    """The log and the policy stay."""
    folder, before = scope.folder / host, Settings.read(scope.settings_path(host))
    try:
        empty_parts = json.loads((folder / _EMPTY_PARTS).read_bytes())
    except (OSError, ValueError):
        empty_parts = {}
    after, steps = before.without_guard(empty_parts), []

    def remove_hooks() -> None:
        _replace(before, after)
        if scope.project:
            install_git.stop_excluding(before.path, scope.project)
            with contextlib.suppress(OSError):  # it has other files
                before.path.parent.rmdir()

    def forget() -> None:
        platforms.remove(folder / FILE)
        platforms.remove(folder / _EMPTY_PARTS)

    if after != before:
        _require_writable(before.path)
        steps.append(Step(f"take the hooks out of {before.path}", remove_hooks))
    if (folder / FILE).exists():
        steps.append(Step(f"delete {folder / FILE}, which ends the resident process", forget))
    return Plan(steps, before, after)


def perform(plan: Plan) -> None:
    if plan.steps:
        platforms.make_private_folder(guard_folder())
    for step in plan.steps:
        step.perform()


def _is_saved(installation: Installation) -> bool:
    try:
        return Installation.load(installation.folder) == installation
    except GatewayError:
        return False


def _write_starter(policy: Path) -> None:
    """Half of it would be a valid policy that lacks some of the denials."""
    policy.parent.mkdir(parents=True, exist_ok=True)
    draft = policy.with_name(f".{policy.name}.{os.getpid()}")
    draft.write_bytes(starter())
    platforms.sync_path(draft)
    platforms.publish(draft, policy)


def _require_writable(path: Path) -> None:
    """A rename would replace a read-only file, which its owner meant to stay as it is."""
    if path.exists() and not path.stat().st_mode & stat.S_IWUSR:
        raise GatewayError(f"{path} is read-only. Make it writable, and run this again.")


def _replace(before: Settings, after: Settings) -> None:
    if Settings.read(before.path) != before:
        raise GatewayError(f"Another program has just changed {before.path}. Run this again.")
    after.write()
