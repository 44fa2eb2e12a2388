"""Follows a line as Bash would run it, along every way that its commands could succeed or fail."""

import contextlib
import fnmatch
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

import attrs

from wal_gateway.policy.matchers.shell import programs, syntax
from wal_gateway.policy.matchers.shell.arguments import Arguments, classify, name_of
from wal_gateway.policy.matchers.shell.disk import Disk, joined
from wal_gateway.policy.matchers.shell.expansion import Expander
from wal_gateway.policy.matchers.shell.find import read_find, with_names
from wal_gateway.policy.matchers.shell.git import note_git
from wal_gateway.policy.matchers.shell.model import Command, Reading, Word
from wal_gateway.policy.matchers.shell.operands import Operands
from wal_gateway.policy.matchers.shell.syntax import CannotRead

MAX_LINE_CHARS = 2**16
MAX_STEPS = 5000
MAX_PATHS = 1000
MAX_STATES = 16
MAX_LAUNCHERS = 8

_BUILTINS = ("cd", "export", "set", "source", ".")
_UNKNOWN = Word("", "unknown")


@attrs.frozen
class _State:
    folder: str
    variables: frozenset[tuple[str, Word]] = frozenset()

    def with_variable(self, name: str, value: Word) -> "_State":
        return _State(self.folder, frozenset((dict(self.variables) | {name: value}).items()))


# In the order found, so that a reading never depends on hashes.
_States = Sequence[_State]


@attrs.frozen
class _Outcome:
    succeeded: _States
    failed: _States
    # The words that it prints, where they are known.
    output: Sequence[Word] | None = None

    @property
    def either(self) -> _States:
        return _union(self.succeeded, self.failed)


@attrs.frozen
class _Input:
    """What a command is given: names from a pipe, or the text of a here-document."""

    is_given: bool = False
    names: Sequence[Word] | None = None
    text: str | None = None


class _TooLarge(Exception):
    pass


def read_line(line: str, disk: Disk, cwd: str = "") -> Reading:
    folder = disk.start(cwd)
    reader = _Reader(disk, _State(folder))
    try:
        if len(line) > MAX_LINE_CHARS:
            raise _TooLarge
        reader.run(syntax.parse(line), [reader.latest], _Input())
    except CannotRead as error:
        reader.reading.doubts[line] = str(error), folder
    except _TooLarge:
        return Reading(doubts={line: ("too many characters, commands or paths", folder)})
    return reader.reading


def _union(*groups: _States) -> _States:
    states = list(dict.fromkeys(state for group in groups for state in group))
    if len(states) > MAX_STATES:
        raise _TooLarge
    return states


def _mark(text: str) -> Command:
    return Command((Word(text),))


@attrs.define
class _Reader:
    disk: Disk
    latest: _State
    reading: Reading = attrs.field(factory=Reading)
    _steps: int = 0
    _depth: int = 0
    # Where `break` and `continue` have left a loop's body.
    _jumps: _States = ()

    def run(self, node: syntax.Node, states: _States, given: _Input) -> _Outcome:
        self._spend(1)
        if not states:  # it cannot be reached, but rules still see it
            self.run(node, [self.latest], given)
            return _Outcome((), ())
        match node:
            case syntax.Simple():
                each = [self._simple(node, state, given) for state in states]
                succeeded = _union(*(one.succeeded for one in each))
                failed = _union(*(one.failed for one in each))
                return _Outcome(succeeded, failed, None if each[1:] else each[0].output)
            case syntax.Script():
                outcome = _Outcome(states, ())
                for step in node.steps:
                    outcome = self.run(step, outcome.either, _Input())
                return attrs.evolve(outcome, output=None) if node.steps[1:] else outcome
            case syntax.Chain():
                return self._chain(node, states)
            case syntax.Pipeline():
                return self._pipeline(node, states)
            case syntax.Group():
                for state in states:
                    self._redirects(node.redirects, state, "")
                outcome = self.run(node.body, states, given)
                if node.is_subshell:
                    return _Outcome(states, states)
                failed = _union(outcome.failed, states if node.redirects else ())
                return _Outcome(outcome.succeeded, failed)
            case syntax.If():
                ends: _States = ()
                for condition, body in node.branches:
                    tested = self.run(condition, states, given)
                    ends = _union(ends, self.run(body, tested.succeeded, given).either)
                    states = tested.failed
                ends = _union(ends, self.run(node.otherwise, states, given).either)
            case syntax.For():
                ends = _union(*(self._for(node, state) for state in states))
            case syntax.While():
                ends = self._while(node, states)
        return _Outcome(ends, ends)

    def _chain(self, node: syntax.Chain, states: _States) -> _Outcome:
        so_far = self.run(node.first, states, _Input())
        for operator, step in node.rest:
            if operator == "&&":
                then = self.run(step, so_far.succeeded, _Input())
                so_far = _Outcome(then.succeeded, _union(so_far.failed, then.failed))
            else:
                then = self.run(step, so_far.failed, _Input())
                so_far = _Outcome(_union(so_far.succeeded, then.succeeded), then.failed)
        return so_far

    def _pipeline(self, node: syntax.Pipeline, states: _States) -> _Outcome:
        outcome = self.run(node.commands[0], states, _Input())
        for command in node.commands[1:]:
            outcome = self.run(command, states, _Input(True, outcome.output))
        if not node.commands[1:]:
            return _Outcome(outcome.failed, outcome.succeeded)
        # Zsh runs the last command in the shell itself.
        ends = _union(states, outcome.either)
        return _Outcome(ends, ends, outcome.output)

    def _for(self, node: syntax.For, state: _State) -> _States:
        values = [_UNKNOWN]
        with self._doubting(node.name, state):
            values = self._words(node.words, state, "")
            self._assigned(node.name, _UNKNOWN, state, is_exported=False)
        if not all(value.is_known for value in values):
            values = [each if each.is_known or each.found else _UNKNOWN for each in values]
        states: _States = [state]
        for value in values:
            before = [each.with_variable(node.name, value) for each in states]
            after = self.run(node.body, before, _Input()).either
            if not value.is_known and not set(after) <= set(before):
                after = self._while(syntax.While(syntax.Script([]), node.body), after)
            states = _union(after, self._jumps, () if value.is_known else states)
        if not values:
            self.run(node.body, [state.with_variable(node.name, Word(""))], _Input())
        return states

    def _while(self, node: syntax.While, states: _States) -> _States:
        """Until no pass gives a new state. `_union` ends a loop that keeps giving them."""
        while True:
            tested = self.run(node.condition, states, _Input()).either
            after = self.run(node.body, tested, _Input()).either
            if len(more := _union(states, tested, after, self._jumps)) == len(states):
                return states
            states = more

    def _simple(self, node: syntax.Simple, state: _State, given: _Input) -> _Outcome:
        self.latest = state
        documents = (each.target for each in node.redirects if each.operator.startswith("<<"))
        texts = (part.text for word in documents for part in word if isinstance(part, syntax.Text))
        source = " ".join([node.source, *texts])
        with self._doubting(source, state):
            words = self._words(node.words, state, source)
            needs, text = self._redirects(node.redirects, state, source)
            if text is not None or _mark("<") in needs:
                given = _Input(True, None, text)
            after = state
            for raw in node.assignments:
                name, value = self._assignment(raw, after, source)
                needs += self._assigned(name, value, state, is_exported=bool(words))
                after = after.with_variable(name, value)
            if not words:
                return _Outcome([after], _union([after], [state] if node.redirects else ()))
            if words[0].text in _BUILTINS and words[0].is_known:
                outcome = self._builtin(Command(tuple(words), tuple(needs)), node, state, source)
                return _Outcome(outcome.succeeded, _union(outcome.failed, [state] if needs else ()))
            output = self._command(Command(tuple(words), tuple(needs)), state, given, 0)
            if words[0].text in ("break", "continue"):
                self._jumps = _union(self._jumps, [state])
            if words[0].text == "exit" and not needs and not words[2:]:
                return _Outcome((), ())
            is_plain = all(
                each.target == (syntax.Text("/dev/null", False),) for each in node.redirects
            )
            return _Outcome([state], [state], output if is_plain else None)
        return _Outcome([state], [state])

    def _assignment(self, raw: syntax.RawWord, state: _State, source: str) -> tuple[str, Word]:
        start = syntax.ASSIGNMENT.match(syntax.bare(raw))
        assert start is not None
        rest = (syntax.Text(syntax.bare(raw)[start.end() :], False), *raw[1:])
        value = self._expander(state, source).text(rest)
        is_unclear = start[2] or any(isinstance(p, syntax.Text) and ":~" in p.text for p in rest)
        return start[1], _UNKNOWN if is_unclear else value

    def _assigned(
        self, name: str, value: Word, state: _State, *, is_exported: bool
    ) -> list[Command]:
        if not is_exported and programs.LOCAL_VARIABLE.fullmatch(name):
            return []
        self.reading.commands.append(mark := _mark(f"{name}="))
        if name in ("IFS", "HOME", "PWD", "CDPATH", "GLOBIGNORE", "BASH_ENV", "ENV", "PS4"):
            raise CannotRead("a variable that changes how the shell reads words")
        for text in value.text.split(":") if value.is_known else ():
            if "/" in text or text.startswith("."):
                self._operands(state).path(Word(text), "list")
        if value.certainty not in ("known", "number"):
            raise CannotRead("a value that is known only when the line runs")
        return [mark]

    def _builtin(
        self, command: Command, node: syntax.Simple, state: _State, source: str
    ) -> _Outcome:
        self.reading.commands.append(command)
        name, *texts = (word.text for word in command.words)
        if name == "export" and texts:
            for raw in node.words[1:]:
                if not syntax.ASSIGNMENT.match(syntax.bare(raw)):
                    raise CannotRead("`export` without a value")
                variable, value = self._assignment(raw, self.latest, source)
                self._assigned(variable, value, state, is_exported=True)
                state = state.with_variable(variable, value)
        elif not all(word.is_known for word in command.words):
            raise CannotRead("a value that is known only when the line runs")
        elif name == "cd":
            return self._cd(texts, state)
        elif name in ("source", "."):
            self._operands(state).path(Word("".join(texts[:1])), "read")
            if len(texts) != 1 or not programs.ACTIVATE.fullmatch(texts[0]):
                raise CannotRead("a script that is run in the shell itself")
        elif not texts or not all(map(programs.SHELL_OPTIONS.fullmatch, texts)):
            raise CannotRead("a builtin that changes what later words mean")
        return _Outcome([state], [state])

    def _cd(self, texts: Sequence[str], state: _State) -> _Outcome:
        if texts == ["-"]:
            texts = [dict(state.variables).get("OLDPWD", Word("-")).text]
        target = texts[0] if texts else self.disk.home() or "~"
        if texts[1:] or target.startswith(("-", "+")):
            raise CannotRead("`cd` with an option")
        typed = joined(state.folder, target)
        folder = posixpath.normpath(typed)
        self.reading.paths[folder, "list"] = None
        was_moved = any(access == "replace" for _, access in self.reading.paths)
        exists = self.disk.is_folder(folder) and self.disk.is_folder(typed) and not was_moved
        moved = state.with_variable("OLDPWD", Word(state.folder))
        # Bash goes by the text, and by the links only if that leads nowhere.
        folders = [folder] if exists or ".." not in target else [folder, typed]
        return _Outcome([attrs.evolve(moved, folder=f) for f in folders], () if exists else [state])

    def _command(
        self, command: Command, state: _State, given: _Input, depth: int
    ) -> Sequence[Word] | None:
        """Notes the command and all that it launches. Gives what it prints, if that is known."""
        words = command.words
        self._spend(len(words) // 8 + 1)
        if not words or not words[0].is_known or depth > MAX_LAUNCHERS:
            raise CannotRead("a program that is known only when the line runs")
        name = name_of(words[0].text)
        self.reading.paths[state.folder or ".", "list"] = None
        if name == "find" or name in _BUILTINS or programs.OPAQUE.fullmatch(name):
            self.reading.commands.append(command)
            if name != "find":
                raise CannotRead("a program that runs others, or changes what later words mean")
            found = read_find(words, self._operands(state))
            for each in found.commands:
                self._command(Command(each, (command,)), state, _Input(), depth + 1)
            return found.output
        arguments = classify(words)
        command, state = self._placed(command, arguments, state)
        operands, problems = self._operands(state), [arguments.doubt] if arguments.doubt else []
        if _may_hide_options(arguments) and any(word.certainty == "glob" for word in words):
            problems.append("a glob that could give an option")
        for role, word in _with_default(arguments, given):
            try:
                operands.note(role, word, arguments)
            except CannotRead as error:
                problems.append(str(error))
        note_git(arguments, state.folder, self.reading)
        if given.text is not None and "code" in arguments.program.options.values():
            self.reading.code.append(given.text)
        if arguments.launched:
            self._launch(command, arguments, state, given, depth)
        for line in (word for role, word in arguments.roles if role == "line"):
            if not line.is_known:
                raise CannotRead("a line that is known only when it runs")
            self._inner_line(line.text, state)
        if problems:
            raise CannotRead(problems[0])
        return self._output(command, arguments, state, given)

    def _placed(self, command: Command, found: Arguments, state: _State) -> tuple[Command, _State]:
        """`git -C src status` is `git status` after `cd src`."""
        words, needs, forms = command.words, list(command.needs), list(command.forms)
        short = tuple(w for at, w in enumerate(words) if at not in found.passed)
        if found.passed:
            forms.append((short, range(0)))
        if installed := programs.INSTALLED.fullmatch(words[0].text):
            above, folder, name = installed.groups()
            if above:
                self._operands(state).path(Word(above), "list")
            # A pattern that spells out the program's path needs no other for its folder.
            needs.append(Command((Word(folder),), forms=((words, range(0)), *forms)))
            forms.append(((Word(name), *short[1:]), range(0)))
        for role, word in found.roles:
            if role == "folder":
                self._operands(state).path(word, "list")
                state = attrs.evolve(state, folder=joined(state.folder, word.text))
                if found.passed:
                    needs.append(Command((Word("cd"), word), forms=((words, range(0)),)))
        values, aliases = frozenset(found.values), frozenset(found.aliases)
        command = Command(words, tuple(needs), tuple(forms), values, aliases, command.is_module)
        self.reading.commands.append(command)
        return command, state

    def _launch(
        self, outer: Command, arguments: Arguments, state: _State, given: _Input, depth: int
    ) -> None:
        words, needs = arguments.launched or (), [outer]
        while arguments.name in ("env", "sudo", "time") and words and "=" in words[0].text:
            name, _, value = words[0].text.partition("=")
            needs += self._assigned(
                name, attrs.evolve(words[0], text=value), state, is_exported=True
            )
            words = words[1:]
        is_module = "-m" in arguments.given
        # A pattern for a launcher allows what it launches only if it names that too.
        own = len(arguments.name.split()) + (is_module and arguments.name != "uv run")
        forms = [
            (form, range(lengths.start or own, len(form) - len(words) + 1))
            for form, lengths in ((outer.words, range(0)), *outer.forms)
        ]
        if arguments.name == "xargs":
            names = given.names if given.names and given.names[0].found else [Word("", "words")]
            if "-I" in arguments.given:
                if len(marks := arguments.texts("text")) != 1 or not marks[0]:
                    raise CannotRead("`xargs -I` with other options")
                words = with_names(words, marks[0], names)
            else:
                words = (*words, *names)
            given = _Input()
        inner = Command(words, tuple(needs), tuple(forms), is_module=is_module)
        self._command(inner, state, given, depth + 1)

    def _inner_line(self, line: str, state: _State) -> None:
        self._depth += 4
        try:
            self.run(syntax.parse(line, self._depth), [_State(state.folder)], _Input())
        finally:
            self._depth -= 4

    def _output(
        self, command: Command, arguments: Arguments, state: _State, given: _Input
    ) -> Sequence[Word] | None:
        texts = [word.text for word in command.words]
        if texts == ["pwd"] and state.folder:
            return [Word(state.folder)]
        if texts == ["git", "rev-parse", "--show-toplevel"]:
            return [Word(top)] if (top := self.disk.repository(state.folder)) else None
        files = [word for role, word in _with_default(arguments, given) if role in _FILES]
        if arguments.has("names") and files:
            magic = ":" if arguments.name.startswith("git ") else r"[*?\[:]"
            if any(re.search(magic, word.text) for word in files):
                return None  # a pathspec
            search_of = self._operands(state).search_of
            return [w if w.found else Word("", "words", search_of(w, arguments)) for w in files]
        is_sifted = arguments.has("sifts") and not arguments.has("alters") and not files
        return given.names if is_sifted and given.names and given.names[0].found else None

    def _redirects(
        self, redirects: Iterable[syntax.Redirect], state: _State, source: str
    ) -> tuple[list[Command], str | None]:
        """The marks that they need, and the text that they feed to the command."""
        marks, text = [], None
        for redirect in redirects:
            if redirect.operator.startswith("<<"):
                text = self._expander(state, source).text(redirect.target).text
            elif not redirect.operator.endswith("&"):
                mark = _mark("<" if redirect.operator == "<" else ">")
                for word in self._words([redirect.target], state, source):
                    if word != Word("/dev/null"):
                        marks.append(mark)
                        self.reading.commands.append(mark)
                        self._operands(state).path(word, "read" if mark == _mark("<") else "write")
        return marks, text

    def _words(self, raw: Iterable[syntax.RawWord], state: _State, source: str) -> list[Word]:
        expander, words = self._expander(state, source), []
        for each in raw:
            expanded = expander.words(each)
            self._spend(len(expanded) // 8 + sum(len(word.text) for word in expanded) // 256)
            words += [Word("", "words")] if self._may_have_changed(each, state) else expanded
        return words

    def _may_have_changed(self, raw: syntax.RawWord, state: _State) -> bool:
        """Whether it is a glob that could match a name that the line itself makes."""
        if not self.disk.is_at_hand or not re.search(r"[*?\[]", pattern := syntax.bare(raw)):
            return False
        names = posixpath.normpath(joined(state.folder, pattern)).split("/")
        changed = (path for path, access in self.reading.paths if access in ("write", "replace"))
        for path in map(posixpath.normpath, changed):
            # A name that starts with a dash would be taken for an option.
            if "/-" in path and all(map(fnmatch.fnmatchcase, path.split("/"), names)):
                return True
        return False

    def _expander(self, state: _State, source: str) -> Expander:
        def value_of(part: syntax.Variable | syntax.Substitution) -> Sequence[Word]:
            if isinstance(part, syntax.Variable):
                return [self._variable(part, state, source)]
            if (text := _literal_text(part)) is not None:
                return [Word(text.rstrip("\n"))]
            output = self.run(part.body, [state], _Input()).output
            self.latest = state
            return [Word("/dev/fd/63")] if part.is_file else output or [_UNKNOWN]

        return Expander(self.disk, state.folder, value_of)

    def _variable(self, part: syntax.Variable, state: _State, source: str) -> Word:
        if part.name in "?$!#" or part.name.startswith("PIPESTATUS["):
            return _UNKNOWN if part.is_altered else Word("", "number")
        value = dict(state.variables).get(part.name)
        if value is None and part.name in ("HOME", "PWD"):
            text = self.disk.home() if part.name == "HOME" else state.folder
            value = Word(text) if text else None
        if value is None:  # it may hold a secret
            self.reading.doubts[source] = "a variable that the line does not set", state.folder
        return _UNKNOWN if value is None or part.is_altered else value

    def _operands(self, state: _State) -> Operands:
        return Operands(self.reading, self.disk, state.folder)

    @contextlib.contextmanager
    def _doubting(self, source: str, state: _State) -> Iterator[None]:
        try:
            yield
        except CannotRead as error:
            self.reading.doubts.setdefault(source, (str(error), state.folder))
        self._spend(0)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS or len(self.reading.paths) > MAX_PATHS:
            raise _TooLarge


_FILES = ("read", "search", "list", "pathspec", "revision")


def _with_default(arguments: Arguments, given: _Input) -> list[tuple[str, Word]]:
    roles = arguments.roles
    has_files = any(role == arguments.last_role for role, _ in arguments.operands)
    reads_input = given.is_given and arguments.name == "rg" and arguments.last_role == "search"
    if arguments.has("here") and not has_files and not reads_input:
        return [*roles, (arguments.last_role, Word("."))]
    if arguments.has("stages_all") or (arguments.last_role == "staged" and not has_files):
        return [*roles, ("staged", Word(":/"))]
    return roles


def _may_hide_options(arguments: Arguments) -> bool:
    is_builtin = arguments.name in ("test", "[", "printf", "wait")
    return is_builtin or bool(arguments.texts("line")) or arguments.name in ("xargs", "timeout")


def _literal_text(part: syntax.Substitution) -> str | None:
    """Of `$(cat <<'END' ... END)`, which is how agents write a long message."""
    match part.body.steps:
        case [syntax.Simple([], [(syntax.Text("cat", _),)], [redirect])] if not part.is_file:
            texts = [each.text for each in redirect.target if isinstance(each, syntax.Text)]
            if redirect.operator in ("<<", "<<-") and len(texts) == len(redirect.target):
                return "".join(texts)
    return None
