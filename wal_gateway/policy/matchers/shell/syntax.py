"""Parses the part of Bash's grammar that can be read safely, and refuses the rest."""

import contextlib
import re
from collections.abc import Iterator

import attrs

MAX_NESTING = 24

_CONTROL = r"\x00-\x08\x0b-\x1f\x7f-\x9f"
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*+(?:#[^\n]*+)?")
_PLAIN = re.compile(rf"""[^ \t\n'"\\`$|&;()<>{_CONTROL}]++""")
_IN_QUOTES = re.compile(r'[^"\\`$]++')
_IN_DOCUMENT = re.compile(r"[^\\`$]++")
_KEYWORD = re.compile(
    r"(?:[!{}]|if|then|elif|else|fi|while|until|for|in|do|done)(?=[ \t\n;&|)]|\Z)"
)
_CLOSERS = frozenset({"}", "then", "elif", "else", "fi", "do", "done"})
_REDIRECT = re.compile(r"&>>?|[0-9]?(?:<<<|<<-?|>>|>\||>&|<&|<>|[<>](?!\())")
_DELIMITER = re.compile(r"""(?:'([\w .-]+)'|"([\w .-]+)"|\\(\w+)|([\w.-]+))(?=[ \t\n;&|)<>])""")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*+")
_VARIABLE = re.compile(
    rf"""\$(?:({_NAME.pattern}|[?$!#])(?!\\\n|\[)
      | \{{({_NAME.pattern}|\?|PIPESTATUS\[[0-9@]\])((?:%|\#|:-|/)[\w\ ./*%\#-]*+)?\}})""",
    re.VERBOSE | re.ASCII,
)
_ARITHMETIC = re.compile(r"\$\(\([0-9 +*/%-]++\)\)")
_ESCAPED = re.compile(r"\$'((?:[^'\\]|\\[nrt\\'])*+)'")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
# Before `<` or `>`, some shells take these for a file descriptor and others for a word.
_DESCRIPTOR = re.compile(r"[0-9]++|\{.*\}")
ASSIGNMENT = re.compile(rf"({_NAME.pattern})(\+?)=")


class CannotRead(Exception):
    """The message names what stands in the way, and has none of the line's own text."""


@attrs.frozen
class Text:
    text: str
    quoted: bool


@attrs.frozen
class Variable:
    name: str
    quoted: bool
    # As in `${name%.py}`.
    is_altered: bool = False


@attrs.frozen
class Substitution:
    body: "Script"
    quoted: bool
    # As in `<(command)`.
    is_file: bool = False


Part = Text | Variable | Substitution
RawWord = tuple[Part, ...]


@attrs.define
class Redirect:
    operator: str
    # For a here-document, its text, which is known only once the line has ended.
    target: RawWord


@attrs.frozen
class Simple:
    assignments: list[RawWord]
    words: list[RawWord]
    redirects: list[Redirect]
    source: str


@attrs.frozen
class Group:
    body: "Node"
    is_subshell: bool = False
    redirects: list[Redirect] = attrs.field(factory=list)


@attrs.frozen
class Pipeline:
    commands: list["Node"]
    is_negated: bool


@attrs.frozen
class Chain:
    """Pipelines, each but the first after `&&` or `||`."""

    first: "Node"
    rest: list[tuple[str, "Node"]]


@attrs.frozen
class Script:
    steps: list["Node"]


@attrs.frozen
class If:
    branches: list[tuple[Script, Script]]
    otherwise: Script


@attrs.frozen
class For:
    name: str
    words: list[RawWord]
    body: Script


@attrs.frozen
class While:
    condition: Script
    body: Script


Node = Simple | Group | Pipeline | Chain | Script | If | For | While


def parse(line: str, depth: int = 0) -> Script:
    if "\0" in line:
        raise CannotRead("a control character")
    parser = _Parser(line + "\n", depth)
    script = parser.script()
    if parser.at < len(parser.text) or parser.documents:
        raise CannotRead("syntax that is wrong or not supported")
    return script


def bare(word: RawWord) -> str:
    """The unquoted text that a word starts with."""
    return word[0].text if word and isinstance(word[0], Text) and not word[0].quoted else ""


@attrs.define
class _Parser:
    text: str
    depth: int
    at: int = 0
    # Here-documents that start at the next line end, each with its delimiter and if it is quoted.
    documents: list[tuple[Redirect, str, bool]] = attrs.field(factory=list)
    in_substitution: bool = False

    def script(self) -> Script:
        steps: list[Node] = []
        with self._nested():
            while True:
                self._skip_lines()
                if self._next() in ("", ")") or self._keyword() in _CLOSERS:
                    return Script(steps)
                step = self._chain()
                if self._take("&"):
                    step = Group(step, is_subshell=True)
                elif not (self._take(";") or self._next() in ("\n", ")", "")):
                    raise CannotRead("syntax that is wrong or not supported")
                steps.append(step)

    def _chain(self) -> Node:
        first, rest = self._pipeline(), []
        while operator := self._take("&&") or self._take("||"):
            self._skip_lines()
            rest.append((operator, self._pipeline()))
        return Chain(first, rest) if rest else first

    def _pipeline(self) -> Node:
        is_negated = self._take_keyword("!")
        commands = [self._command()]
        while self._next(2) != "||" and (self._take("|&") or self._take("|")):
            self._skip_lines()
            commands.append(self._command())
        return Pipeline(commands, is_negated) if is_negated or commands[1:] else commands[0]

    def _command(self) -> Node:
        body: Node
        if is_subshell := bool(self._take("(")):
            if self.text.startswith(("(", "\\\n"), self.at):
                raise CannotRead("arithmetic")
            body = self._body(")")
        elif self._take_keyword("{"):
            body = self._body("}")
        elif self._take_keyword("if"):
            body = self._if()
        elif self._take_keyword("for"):
            body = self._for()
        elif self._take_keyword("while") or self._take_keyword("until"):
            body = While(self._body("do"), self._body("done"))
        else:
            return self._simple()
        return Group(body, is_subshell, list(iter(self._redirect, None)))

    def _body(self, closer: str | None) -> Script:
        body = self.script()
        take = self._take if closer == ")" else self._take_keyword
        if not body.steps or (closer and not take(closer)):
            raise CannotRead("syntax that is wrong or not supported")
        return body

    def _if(self) -> If:
        branches = [(self._body("then"), self._body(None))]
        while self._take_keyword("elif"):
            branches.append((self._body("then"), self._body(None)))
        if self._take_keyword("fi"):
            return If(branches, Script([]))
        if not self._take_keyword("else"):
            raise CannotRead("syntax that is wrong or not supported")
        return If(branches, self._body("fi"))

    def _for(self) -> For:
        name = self._word() or ()
        if len(name) != 1 or not _NAME.fullmatch(bare(name)) or not self._take_keyword("in"):
            raise CannotRead("a `for` loop without a list")
        words = list(iter(self._word, None))
        self._take(";")
        self._skip_lines()
        if not self._take_keyword("do"):
            raise CannotRead("syntax that is wrong or not supported")
        return For(bare(name), words, self._body("done"))

    def _simple(self) -> Simple:
        assignments: list[RawWord] = []
        words: list[RawWord] = []
        redirects: list[Redirect] = []
        start = self.at
        while True:
            if redirect := self._redirect():
                redirects.append(redirect)
            elif (word := self._word()) is None:
                break
            elif any(each.operator.startswith("&") for each in redirects):
                # To a POSIX shell, `a &>f b` is `a &` and then the command `b`.
                raise CannotRead("a word after `&>`")
            else:
                (assignments if not words and ASSIGNMENT.match(bare(word)) else words).append(word)
        if not (assignments or words or redirects) or self._next() == "(":
            raise CannotRead("a function, an array or a syntax error")
        return Simple(assignments, words, redirects, self.text[start : self.at])

    def _redirect(self) -> Redirect | None:
        self._next()
        if not (found := _REDIRECT.match(self.text, self.at)):
            return None
        self.at = found.end()
        redirect = Redirect(found[0].lstrip("0123456789"), ())
        if redirect.operator in ("<<", "<<-"):
            self._next()
            if not (delimiter := _DELIMITER.match(self.text, self.at)):
                raise CannotRead("an unusual delimiter of a here-document")
            self.at = delimiter.end()
            self.documents.append((redirect, "".join(delimiter.groups("")), not delimiter[4]))
            return redirect
        if (target := self._word()) is None:
            raise CannotRead("a redirection without a file")
        # Bash expands any other target twice, and reads `>&-x` as `>&- x`.
        if redirect.operator.endswith("&") and (target[1:] or bare(target) not in [*"0123456789-"]):
            raise CannotRead("`>&` with a file")
        redirect.target = target
        return redirect

    def _read_documents(self) -> None:
        documents, self.documents = self.documents, []
        for redirect, delimiter, is_quoted in documents:
            lines: list[str] = []
            while (end := self.text.find("\n", self.at)) >= 0:
                line, self.at = self.text[self.at : end], end + 1
                line = line.lstrip("\t") if redirect.operator == "<<-" else line
                if line == delimiter:
                    break
                # Bash may end the document at either.
                if (self.in_substitution and line.startswith(delimiter) and ")" in line) or (
                    not is_quoted and line.endswith("\\")
                ):
                    raise CannotRead("a here-document whose end is unclear")
                lines.append(line + "\n")
            else:
                raise CannotRead("a here-document without an end")
            text = "".join(lines)
            inner = _Parser(text, self.depth)
            redirect.target = (Text(text, True),) if is_quoted else (*inner.quoted(closer=""),)

    def _word(self) -> RawWord | None:
        self._next()
        parts: list[Part] = []
        while pieces := self._pieces():
            for piece in pieces:
                last = parts[-1] if parts else None
                if (
                    isinstance(last, Text)
                    and isinstance(piece, Text)
                    and last.quoted == piece.quoted
                ):
                    parts[-1] = Text(last.text + piece.text, last.quoted)
                elif piece != Text("", False):
                    parts.append(piece)
        following = self.text[self.at : self.at + 1]
        if following and following not in " \t\n|&;()<>":
            raise CannotRead("a control character")
        if following in ("<", ">") and _DESCRIPTOR.fullmatch(bare(tuple(parts))):
            raise CannotRead("an unusual file descriptor")
        return tuple(parts) or None

    def _pieces(self) -> list[Part]:
        if plain := self._match(_PLAIN):
            return [Text(plain[0], False)]
        pair = self.text[self.at : self.at + 2]
        if pair in ("<(", ">("):
            return [Substitution(self._substitution(), True, is_file=True)]
        if escaped := self._match(_ESCAPED):
            return [Text(re.sub(r"\\(.)", lambda e: _ESCAPES.get(e[1], e[1]), escaped[1]), True)]
        match pair[:1]:
            case "\\":
                self.at += 2
                if self.at >= len(self.text):
                    raise CannotRead("a backslash at the end")
                return [Text("", False) if pair == "\\\n" else Text(pair[1], True)]
            case "'":
                return [Text(self._until("'"), True)]
            case '"':
                self.at += 1
                return [Text("", True), *self.quoted(closer='"')]
            case "$" | "`":
                return [self._expansion(quoted=False)]
        return []

    def quoted(self, closer: str) -> Iterator[Part]:
        while (char := self.text[self.at : self.at + 1]) != closer:
            if plain := self._match(_IN_QUOTES if closer else _IN_DOCUMENT):
                yield Text(plain[0], True)
            elif char == "\\":
                escaped = self.text[self.at + 1 : self.at + 2]
                self.at += 2
                if escaped != "\n":
                    yield Text(escaped if escaped in f"$`\\{closer}" else char + escaped, True)
            elif char:
                yield self._expansion(quoted=True)
            else:
                raise CannotRead("a quote that is not closed")
        self.at += len(closer)

    def _expansion(self, *, quoted: bool) -> Part:
        if self.text[self.at] == "`":
            if "\\" in (inner := self._until("`")):
                raise CannotRead("a backslash between backticks")
            return Substitution(parse(inner, self.depth), quoted)
        if variable := self._match(_VARIABLE):
            return Variable(variable[1] or variable[2], quoted, bool(variable[3]))
        if self._match(_ARITHMETIC):
            return Variable("?", quoted)  # some number
        following = self.text[self.at + 1 : self.at + 3]
        if following.startswith("("):
            return Substitution(self._substitution(), quoted)
        is_literal = following[:1] in " \t\n/|).,;:%]" or (quoted and following[0] in "\"'\\")
        if not is_literal or following == "\\\n":
            raise CannotRead("an expansion that is not supported")
        self.at += 1
        return Text("$", True)

    def _substitution(self) -> Script:
        start = self.at + 2
        if self.text.startswith(("(", "\\\n"), start):
            raise CannotRead("arithmetic")
        inner = _Parser(self.text, self.depth, start, in_substitution=True)
        body = inner._body(")")
        self.at = inner.at
        if inner.documents or (self.documents and "\n" in self.text[start : self.at]):
            raise CannotRead("a here-document whose start is unclear")
        return body

    def _until(self, closer: str) -> str:
        start, end = self.at + 1, self.text.find(closer, self.at + 1)
        if end < 0:
            raise CannotRead("a quote that is not closed")
        self.at = end + 1
        return self.text[start:end]

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def _next(self, length: int = 1) -> str:
        """What follows any blanks and comment."""
        self._match(_BLANKS)
        return self.text[self.at : self.at + length]

    def _take(self, token: str) -> str:
        if self._next(len(token)) != token:
            return ""
        self.at += len(token)
        return token

    def _keyword(self) -> str:
        self._next()
        found = _KEYWORD.match(self.text, self.at)
        return found[0] if found else ""

    def _take_keyword(self, keyword: str) -> bool:
        return self._keyword() == keyword and bool(self._take(keyword))

    def _skip_lines(self) -> None:
        while self._take("\n"):
            self._read_documents()

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise CannotRead("too many levels")
        yield
        self.depth -= 1
