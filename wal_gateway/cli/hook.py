"""`wal-gateway hook ...`: guarding Claude Code and Codex."""

import datetime
import enum
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wal_gateway import platforms
from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import say
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.hooks.doctor import Diagnosis
    from wal_gateway.hooks.install import Plan
    from wal_gateway.hooks.installation import Host, Installation


class HostName(enum.Enum):
    CLAUDE_CODE = "claude-code"
    CODEX = "codex"


HostArgument = Annotated[HostName, o.argument("HOST", "claude-code or codex.")]
AnyHost = Annotated[HostName | None, o.argument("HOST", "claude-code or codex. [default: both]")]
User = Annotated[bool, o.flag("--user", "The guard of all your projects, not of this one.")]


def install(
    host: HostArgument,
    user: User = False,
    policies: Annotated[
        Path | None,
        o.option("PATH", "Rules outside the project. [default: the starter]", "--policies"),
    ] = None,
    skip_prompts: Annotated[
        bool, o.flag("--skip-prompts", "Run what the rules allow without the host's own prompt.")
    ] = False,
    dry_run: o.DryRun = False,
    json: o.AsJson = False,
) -> None:
    """Add the guard's hooks to a host's settings, and write the starter if there is no policy."""
    from wal_gateway.hooks.install import installation_for, plan_install
    from wal_gateway.hooks.install_scope import Scope
    from wal_gateway.hooks.settings import HOST_NAMES

    scope = Scope.for_install(user)
    chosen = installation_for(host.value, scope, policies, skip_prompts)
    plan = plan_install(chosen)
    _carry_out(plan, dry_run, json)
    if json:
        output.print_json({**_plan_as_json(plan, dry_run), **_installation_as_json(chosen)})
        return
    if dry_run:
        return
    name, hook = HOST_NAMES[chosen.host], f"wal-gateway hook {{}}{scope.option}".format
    say(f"The guard is installed for {name} in {scope}.", bold=True)
    say(_about_prompts(chosen))
    if scope.project and chosen.host in Scope(None).hosts:
        say("Your guard of all projects applies here too, so a call must pass both.")
    if scope.project and Path(chosen.python).parent.resolve().is_relative_to(scope.project):
        say(
            "The guard runs from a Python inside the project, so rebuilding that environment "
            "blocks every call. Prefer `pipx install`.",
            colour="yellow",
        )
    say()
    if chosen.host == "codex":
        say("Codex skips new hooks. Start it, type /hooks, and trust them.", colour="yellow")
    else:
        say("Start Claude Code again if it is running.")
    rows = {
        "wal-gateway hook doctor": "checks that the guard is live",
        hook("log"): "lists the agent's calls",
        hook("approve ID"): "lets a call that waits for you run",
        hook("edit"): f"opens the rules, in {chosen.policy}",
    }
    for command, purpose in rows.items():
        say(f"  {command:<{max(map(len, rows))}}  {purpose}")


def uninstall(
    host: AnyHost = None, user: User = False, dry_run: o.DryRun = False, json: o.AsJson = False
) -> None:
    """Take the guard's hooks out of a host's settings. The log and the policy stay."""
    from wal_gateway.hooks.install import plan_uninstall
    from wal_gateway.hooks.install_scope import Scope

    installed = (each for each in Scope.around_here() if each.project and each.hosts)
    scope = Scope(None) if user else next(installed, Scope.for_install(is_user=False))
    if scope.project == Path.home().resolve():
        raise GatewayError("Your home folder is no project. Go to one, or give --user.")
    hosts = _hosts(host) if host else scope.hosts or _hosts(None)
    plans = [plan for each in hosts if (plan := plan_uninstall(each, scope)).steps]
    for plan in plans:
        _carry_out(plan, dry_run, json)
    if json:
        output.print_json([_plan_as_json(plan, dry_run) for plan in plans])
        return
    if not plans:
        say(f"There is no such guard in {scope}.")
    elif not dry_run:
        say(f"Start the agent again if it is running. The log stays in {scope.log}.")
    if scope.project and set(Scope(None).hosts) & set(_hosts(host)):
        say("Your guard of all projects still applies. To remove it, give --user.")


def doctor(host: AnyHost = None, json: o.AsJson = False) -> None:
    """Show that the guard is live in this folder, or say why it is not."""
    from wal_gateway.hooks.doctor import diagnose

    found = diagnose(_hosts(host))
    is_live = bool(found) and not any(each.problems for each in found)
    if json:
        output.print_json({"live": is_live, "guards": [*map(_diagnosis_as_json, found)]})
    elif not found:
        choices = " or ".join(f"`wal-gateway hook install {each}`" for each in _hosts(host))
        say(f"No guard is installed for {Path.cwd()}. Run {choices}.", colour="red")
    else:
        for each in found:
            _print_diagnosis(each)
    raise typer.Exit(0 if is_live else output.FINDING)


def edit(user: User = False) -> None:
    """Open the guard's rules in $VISUAL or $EDITOR, and check them afterwards."""
    import shutil
    import subprocess

    from wal_gateway.cli.policy import check
    from wal_gateway.hooks.install_scope import Scope

    policy = str(Scope.with_log(user).policy)
    usual = next(filter(shutil.which, ("editor", "nano", "vi")), "vi")
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    editor = editor or ("notepad" if platforms.IS_WINDOWS else usual)
    try:
        program, *words = shlex.split(editor, posix=not platforms.IS_WINDOWS)
        subprocess.run([shutil.which(program.strip('"')) or program, *words, policy], check=True)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise GatewayError(
            f"The editor failed: {error}\nSet EDITOR, or open {policy} yourself."
        ) from None
    check(policy, common=o.Common())


def _hosts(host: HostName | None) -> list["Host"]:
    return [each.value for each in HostName if host in (each, None)]


def _carry_out(plan: "Plan", dry_run: bool, is_quiet: bool) -> None:
    import difflib

    from wal_gateway.hooks.install import perform

    if not dry_run:
        perform(plan)
    if is_quiet:
        return
    for step in plan.steps:
        say(f"{'Would' if dry_run else 'Done:'} {step.description}")
    if not plan.steps:
        say("Nothing needs to change.")
    if dry_run:
        old, new = ((each.text or "").splitlines() for each in (plan.before, plan.after))
        path = str(plan.before.path)
        # With no lines of context, since settings can hold keys.
        for line in difflib.unified_diff(old, new, path, path, n=0, lineterm=""):
            say(line.expandtabs(4))


def _about_prompts(installation: "Installation") -> str:
    if installation.skips_prompt:
        return "A call that the rules allow skips the host's own prompt."
    return "A call that the rules allow must still pass the host's own permissions."


def _print_diagnosis(found: "Diagnosis") -> None:
    from wal_gateway.hooks.install_scope import Scope
    from wal_gateway.hooks.settings import HOST_NAMES

    verdict, colour = ("is not live", "red") if found.problems else ("is live", "green")
    name = HOST_NAMES[found.host]
    say(f"The guard of {name} in {Scope(found.project)} {verdict}.", colour=colour)
    lines = [*found.problems, *found.notes]
    if found.installation and not found.problems:
        called = "has not called it yet"
        if found.last_called:
            moment = datetime.datetime.fromtimestamp(found.last_called, datetime.UTC)
            called = f"last called it at {output.short_time(moment.isoformat())} UTC"
        lines += [
            f"The hook answered in {found.answer_seconds:.2f} s. {name} {called}.",
            _about_prompts(found.installation),
            f"Rules: {found.installation.policy}",
            f"Log: {found.installation.log}",
        ]
    for line in "\n".join(lines).split("\n"):
        say(f"  {line}")


def _plan_as_json(plan: "Plan", dry_run: bool) -> dict[str, object]:
    steps = [step.description for step in plan.steps]
    return {"settings": str(plan.before.path), "steps": steps, "dry_run": dry_run}


def _installation_as_json(installation: "Installation") -> dict[str, object]:
    return {
        "policy": str(installation.policy),
        "log": str(installation.log),
        "skips_prompts": installation.skips_prompt,
    }


def _diagnosis_as_json(found: "Diagnosis") -> dict[str, object]:
    return {
        "host": found.host,
        "project": found.project and str(found.project),
        "problems": found.problems,
        "notes": found.notes,
        "last_called": found.last_called,
        **(_installation_as_json(found.installation) if found.installation else {}),
    }
