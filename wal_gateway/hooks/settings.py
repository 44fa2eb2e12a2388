"""A host's settings file, and the guard's handlers in it."""

import codecs
import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn, Self

import attrs

from wal_gateway import platforms
from wal_gateway.errors import GatewayError
from wal_gateway.hooks import settings_text
from wal_gateway.hooks.installation import FAIL_CLOSED, Host, Installation
from wal_gateway.hooks.settings_text import Place

HOST_NAMES: dict[Host, str] = {"claude-code": "Claude Code", "codex": "Codex"}

# Any copy of the package counts, so that an install replaces the handlers of one that has moved.
_OUR_CLIENT = re.compile(r"wal_gateway[\\/]hooks[\\/]client\.py")
# Codex warns at every start about a longer timeout for these.
_CODEX_LONGEST = {"SessionEnd": 3, "Interrupt": 3}


def host_folder(host: Host) -> Path:
    """Where the host keeps the user's own settings."""
    variable, name = (
        ("CODEX_HOME", ".codex") if host == "codex" else ("CLAUDE_CONFIG_DIR", ".claude")
    )
    return Path(os.environ.get(variable) or Path.home() / name).absolute()


def settings_path(host: Host, project: Path | None) -> Path:
    if host == "codex":
        return (project / ".codex" if project else host_folder(host)) / "hooks.json"
    if project:  # teams commit `settings.json`
        return project / ".claude" / "settings.local.json"
    return host_folder(host) / "settings.json"


def powershell_line(words: list[str]) -> str:
    """PowerShell ends a string at a curly quote too."""
    doubled = (re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) for word in words)
    return "& " + " ".join(f"'{word}'" for word in doubled)


def group_for(installation: Installation, event: str) -> dict[str, Any]:
    """What the settings hold for one event. With no matcher, it is for every tool."""
    words, timeout = installation.command, installation.host_timeout
    handler: dict[str, Any] = {"type": "command"}
    if installation.host == "codex":  # it runs a line in the user's shell
        handler["command"] = powershell_line(words) if platforms.IS_WINDOWS else shlex.join(words)
        timeout = _CODEX_LONGEST.get(event, timeout)
    else:
        handler |= {"command": words[0], "args": words[1:]}
    handler["timeout"] = timeout
    if event in FAIL_CLOSED:
        handler["onFailure"] = "block"
    return {"hooks": [handler]}


def is_ours(handler: object) -> bool:
    return isinstance(handler, dict) and bool(
        _OUR_CLIENT.search(" ".join(map(str, [handler.get("command"), *_list(handler, "args")])))
    )


@attrs.frozen
class Settings:
    path: Path
    # None if there is no file. Line ends are as the file has them.
    text: str | None
    has_bom: bool = False

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = path.read_bytes()
            found = cls(path, content.decode("utf-8-sig"), content.startswith(codecs.BOM_UTF8))
            value = found.value
        except FileNotFoundError:
            return cls(path, None)
        except OSError as error:
            raise GatewayError(f"{path} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise GatewayError(f"{path} is not in UTF-8. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise GatewayError(
                f"{path} is not valid JSON: {error}. Correct it. JSON has no comments, and no "
                "comma before a closing bracket."
            ) from None
        events = value.get("hooks", {}) if isinstance(value, dict) else None
        if not isinstance(events, dict) or not all(isinstance(e, list) for e in events.values()):
            raise GatewayError(
                f'{path} must hold an object, in which "hooks" gives a list for each event. '
                "Correct it."
            )
        return found

    @property
    def value(self) -> Any:
        return json.loads((self.text or "").strip(" \t\r\n") or "{}", parse_constant=_not_json)

    def groups(self, event: str) -> list[Any]:
        return _list(self.value.get("hooks", {}), event)

    def our_handlers(self) -> Iterator[tuple[str, int, int]]:
        """The event, the group's index and the handler's."""
        for event, groups in self.value.get("hooks", {}).items():
            for group_at, group in enumerate(groups):
                for handler_at, handler in enumerate(_list(group, "hooks")):
                    if is_ours(handler):
                        yield event, group_at, handler_at

    @property
    def is_guarded(self) -> bool:
        return any(self.our_handlers())

    def empty_parts(self) -> dict[str, str]:
        """What `without_guard` must put back, by JSON pointer. It drops others that it empties."""
        if self.text is None:
            return {}
        if not self.value:
            return {"": self.text}
        events = self.value.get("hooks")
        places: list[Place] = [("hooks",)] if events == {} else []
        places += [("hooks", event) for event, groups in (events or {}).items() if not groups]
        return {_pointer(place): settings_text.text_at(self.text, place) for place in places}

    def with_guard(self, installation: Installation) -> Self:
        """No other group changes its index, by which Codex remembers that it is trusted."""
        text = self.text if self.text and self.text.strip() else "{}\n"
        if "hooks" not in self.value:
            text = settings_text.append(text, (), "hooks", {})
        kept = set()
        for event in installation.events:
            wanted, groups = group_for(installation, event), self.groups(event)
            alone = (
                at
                for name, at, _ in self.our_handlers()
                if name == event and len(groups[at]["hooks"]) == 1
            )
            at = next(alone, len(groups))
            if event not in self.value.get("hooks", {}):
                text = settings_text.append(text, ("hooks",), event, [wanted])
            elif at == len(groups):
                text = settings_text.append(text, ("hooks", event), None, wanted)
            elif groups[at] != wanted:
                text = settings_text.assign(text, ("hooks", event, at), wanted)
            kept.add((event, at, 0))
        merged = attrs.evolve(self, text=text)
        # Codex ignores a file that starts with a byte order mark.
        has_bom = self.has_bom and installation.host != "codex"
        return attrs.evolve(merged._without(set(merged.our_handlers()) - kept, {}), has_bom=has_bom)

    def without_guard(self, empty_parts: dict[str, str]) -> Self:
        return self._without(set(self.our_handlers()), empty_parts)

    def _without(self, handlers: set[tuple[str, int, int]], empty_parts: dict[str, str]) -> Self:
        text = self.text
        for event, group_at, handler_at in sorted(handlers, reverse=True):
            assert text is not None
            text = _pruned(text, ("hooks", event, group_at, "hooks", handler_at), empty_parts)
        return attrs.evolve(self, text=text)

    def write(self) -> None:
        """All at once, to where a link leads, and open to those who could open it before."""
        target = self.path.resolve()
        if self.text is None:
            platforms.remove(target)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
        try:
            with open(platforms.create_private_file(draft), "wb") as file:
                file.write(self.text.encode("utf-8-sig" if self.has_bom else "utf-8"))
            platforms.sync_path(draft)
            if target.exists():
                platforms.copy_access(target, draft)
                os.utime(draft)  # or a running host would not see that the file has changed
            platforms.replace(draft, target)
        finally:
            platforms.remove(draft)


def _pruned(text: str, place: Place, empty_parts: dict[str, str]) -> str | None:
    """Without the value at `place`, and without whatever held nothing else."""
    text = settings_text.remove(text, place)
    holder = place[:-1]
    if json.loads(settings_text.text_at(text, holder)):
        return text
    if not holder:
        return empty_parts.get("")
    if _pointer(holder) in empty_parts:
        return settings_text.replace(text, holder, empty_parts[_pointer(holder)])
    is_a_groups_list = len(holder) == 4
    return _pruned(text, holder[:-1] if is_a_groups_list else holder, empty_parts)


def _pointer(place: Place) -> str:
    return "".join(f"/{key}" for key in place)


def _list(holder: object, key: str) -> list[Any]:
    found = holder.get(key) if isinstance(holder, dict) else None
    return found if isinstance(found, list) else []


def _not_json(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a number")
