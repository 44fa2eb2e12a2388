"""What the CLI does with no hook. Each is turned off, and refused if the program relies on it."""

import json
import os
import re
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import claude_agent_sdk as sdk
from claude_agent_sdk._internal.transport.subprocess_cli import _make_paths_absolute

from wal_gateway.integrations.conversations import Conversations

Settings = dict[str, Any]

# By the name that `unguarded=` takes: what turns it off.
_SETTINGS = {"settings_hooks": "disableAllHooks", "skill_commands": "disableSkillShellExecution"}
_VARIABLES = {
    "mentions": "CLAUDE_CODE_DISABLE_FILE_MENTIONS",
    "instruction_files": "CLAUDE_CODE_DISABLE_CLAUDE_MDS",
    "memory": "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    "provider_tools": "CLAUDE_CODE_DISABLE_ADVISOR_TOOL",
}
# fmt: off
_COMMAND_SETTINGS = (
    "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "otelHeadersHelper",
    "proxyAuthHelper",
)
_HARMLESS_FLAGS = frozenset({
    "agent", "append-system-prompt", "autocompact", "bare", "debug", "debug-file",
    "debug-to-stderr", "disable-slash-commands", "effort", "exclude-dynamic-system-prompt-sections",
    "fallback-model", "max-budget-usd", "max-turns", "model", "name", "no-chrome",
    "no-session-persistence", "replay-user-messages", "restricted", "safe-mode", "settings",
    "strict-mcp-config", "verbose",
})
# fmt: on
_INSTRUCTIONS = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/CLAUDE.md", ".claude/rules")
_DEFINITIONS = ("agents/**/*.md", "commands/**/*.md", "skills/*/SKILL.md")
_BODY_KEYS = ("tools", "mcp_servers")
_LEAVE_OUT = "Leave it out with setting_sources=."


def confined(options: sdk.ClaudeAgentOptions, guard: Conversations) -> dict[str, Any]:
    """The changes to the options. What cannot be turned off in silence raises."""
    setup = _Setup(options, Path(options.cwd or ".").absolute())
    given, file = setup.given_settings()
    guard.refuse_unguarded(setup.unguarded(given))
    variables = {each: "1" for name, each in _VARIABLES.items() if not guard.is_unguarded(name)}
    # An MCP call that was moved to the background would be reported as if it had ended.
    variables["CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS"] = "0"
    # These settings outrank a project's, which could otherwise set the variables back.
    settings = {**given, "env": {**given.get("env", {}), **variables}}
    settings |= {each: True for name, each in _SETTINGS.items() if not guard.is_unguarded(name)}
    settings["teammateMode"] = "in-process"  # one in a process of its own would have no hooks
    text = json.dumps(settings)
    tools = [] if guard.is_unguarded("Workflow") else ["Workflow"]
    return {
        "settings": _private_file(text, guard) if file else text,
        "env": {**options.env, **variables},
        "extra_args": {flag: v for flag, v in options.extra_args.items() if flag != "settings"},
        "disallowed_tools": [*options.disallowed_tools, *tools],
    }


def _private_file(text: str, owner: object) -> str:
    """A settings file may hold secrets, and anyone can read a command line."""
    descriptor, path = tempfile.mkstemp(".json", "wal-gateway-settings-")
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
    weakref.finalize(owner, _remove, path, os.getpid())
    return path


def _remove(path: str, maker: int) -> None:
    if os.getpid() == maker:
        Path(path).unlink(missing_ok=True)


@attrs.frozen
class _Setup:
    options: sdk.ClaudeAgentOptions
    folder: Path

    def given_settings(self) -> tuple[Settings, Path | None]:
        given = str(self.options.extra_args.get("settings") or self.options.settings or "{}")
        if given.lstrip().startswith("{"):
            return _parsed(given, "options.settings"), None
        file = self.folder / given
        settings = _parsed(file.read_text("utf-8-sig"), file)
        _make_paths_absolute(settings, file.resolve().parent, self.options.sandbox or {})
        return settings, file

    def unguarded(self, given: Settings) -> Iterator[tuple[str, str]]:
        yield from self._in_options()
        files = {path: _read(path) for path in self._settings_files()}
        variables = {**os.environ, **self.options.env}
        for place, settings in (*files.items(), ("options.settings", given)):
            variables |= settings.get("env") or {}
            remedy = _LEAVE_OUT if place in files else "Remove that."
            if settings.get("hooks"):
                yield "settings_hooks", f"{place} has hooks, which run commands. {remedy}"
            if any((settings.get("enabledPlugins") or {}).values()):
                yield "plugins", f"{place} enables plugins, which start programs. {remedy}"
            if settings.get("advisorModel"):
                yield "provider_tools", f"{place} sets an advisor, which the API runs. {remedy}"
            is_projects = place in files and place != self._home() / "settings.json"
            for name in _COMMAND_SETTINGS:
                if is_projects and settings.get(name):
                    yield "project_commands", f"{place} has {name}, a command. {remedy}"
        if any(f'"{key}"' in variables.get("CLAUDE_CODE_EXTRA_BODY", "") for key in _BODY_KEYS):
            yield "provider_tools", "CLAUDE_CODE_EXTRA_BODY adds tools, which the API runs."
        yield from self._in_folders()
        yield from self._in_front_matter()

    def _in_options(self) -> Iterator[tuple[str, str]]:
        options = self.options
        for plugin in options.plugins:
            yield "plugins", f"The plugin {plugin['path']} can start programs. Remove it."
            if (self.folder / plugin["path"] / "hooks" / "hooks.json").exists():
                yield "settings_hooks", f"The plugin {plugin['path']} has hooks. Remove it."
        if options.permission_prompt_tool_name:
            yield "permission_prompt_tool", "It can rewrite a call's input. Use can_use_tool."
        if any(agent.memory for agent in (options.agents or {}).values()):
            yield "memory", "An agent's memory is read with no tool call. Remove memory=."
        named = [*options.allowed_tools, *(options.tools if type(options.tools) is list else ())]
        if "Workflow" in named:
            yield "Workflow", "Before any hook, it quotes the file given as its script. Use Agent."
        for flag in options.extra_args.keys() - _HARMLESS_FLAGS:
            yield f"--{flag}", "It may load or run something. Use the SDK's own option for it."

    def _in_folders(self) -> Iterator[tuple[str, str]]:
        sources, folders = self._sources(), (self.folder, *self.folder.parents)
        instructions = [self._home() / "CLAUDE.md"] if "user" in sources else []
        if sources & {"project", "local"}:
            instructions += [folder / name for folder in folders for name in _INSTRUCTIONS]
        if found := next(filter(os.path.exists, instructions), None):
            why = f"{found} is sent to the model, with any file that it imports."
            yield "instruction_files", f"{why} {_LEAVE_OUT}"
        if "project" in sources and not self.options.strict_mcp_config:
            for file in (folder / ".mcp.json" for folder in folders):
                servers = (_read(file).get("mcpServers") or {}).values()
                if any("command" in each or "headersHelper" in each for each in servers):
                    why = f"{file} starts programs."
                    yield "project_commands", f"{why} Set strict_mcp_config=True."

    def _in_front_matter(self) -> Iterator[tuple[str, str]]:
        places = {"user": self._home(), "project": self.folder / ".claude"}
        for source in sorted(self._sources() & places.keys()):
            for file in (each for glob in _DEFINITIONS for each in places[source].glob(glob)):
                text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
                front = text.partition("\n---")[0] if text.startswith("---") else ""
                if re.search(r"(?m)^hooks\s*:", front):
                    yield "settings_hooks", f"{file} has hooks, which run commands. {_LEAVE_OUT}"
                if source == "project" and re.search(r"(?m)^mcpServers\s*:", front):
                    yield "project_commands", f"{file} has servers to start. {_LEAVE_OUT}"

    def _sources(self) -> set[str]:
        given = self.options.setting_sources
        return {"user", "project", "local"} if given is None else set(given)

    def _home(self) -> Path:
        variables = {**os.environ, **self.options.env}
        home = Path(variables.get("HOME") or os.path.expanduser("~"))
        return Path(variables.get("CLAUDE_CONFIG_DIR") or home / ".claude")

    def _settings_files(self) -> list[Path]:
        folders = (self.folder, *self.folder.parents)
        top = next((each for each in folders if os.path.exists(each / ".git")), self.folder)
        files = {
            "user": [self._home() / "settings.json"],
            "project": [self.folder / ".claude/settings.json"],
            "local": [each / ".claude/settings.local.json" for each in (self.folder, top)],
        }
        return [file for source in sorted(self._sources()) for file in files[source]]


def _read(path: Path) -> Settings:
    text = path.read_text("utf-8-sig") if os.path.isfile(path) else ""
    return _parsed(text, path) if text.strip() else {}


def _parsed(text: str, place: object) -> Settings:
    try:
        settings = json.loads(text)
    except ValueError as error:
        raise ValueError(f"{place} is not JSON, so it cannot be checked: {error}.") from None
    if not isinstance(settings, dict):
        raise ValueError(f"{place} must hold a JSON object.")
    return settings
