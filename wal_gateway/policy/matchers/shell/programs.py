"""All that is known of particular programs: what each does with its operands and options.

A role says what a word is:

    text        nothing that rules need          list     a path of which it learns only names
    read        a file that it reads             search   a folder of which it reads every file
    write       a file that it changes           replace  a path that it changes with all below it
    move        both `search` and `replace`      into     where the operands before it are put
    any         perhaps a path or a URL          url      a URL or a host
    revision    Git's `REV:path` or pathspec     folder   where it runs
    only, skip, skip_folder, filter              globs for the files of a search
    code        a program for an interpreter     sed, awk, jq   a script that `SCRIPTS` checks
    line        a shell line                     command  the first word of another command
    test        a file, perhaps with `::name`    data     text, or `@file`
    pathspec    what Git searches on disk        lines    Git's `range:file`
    type        a name in `FILE_TYPES`           pair     two words of text
    staged      a pathspec whose new files go into Git
    hidden      it runs or opens something that the line does not show

A program that is not listed has the role `any` for every operand. An option that is not listed is
taken to have no value unless it has `=`, so a value that follows it is seen as an operand.
"""

import re
from collections.abc import Mapping

import attrs


@attrs.frozen
class Program:
    # The role of each operand. One that ends in `*` takes all that the others leave.
    operands: tuple[str, ...]
    # The role of each option's value. `flag` has none, and `suffix` only one that is attached.
    options: Mapping[str, str]
    # Short option -> long one.
    aliases: Mapping[str, str]
    # The first of these whose options are given replaces `operands`.
    modes: tuple[tuple[frozenset[str], tuple[str, ...]], ...]
    # See `_add`.
    traits: Mapping[str, frozenset[str]]

    def has(self, trait: str, given: set[str]) -> bool:
        options = self.traits.get(trait, frozenset())
        return "always" in options or not options.isdisjoint(given)


PROGRAMS: dict[str, Program] = {}

# Each lists the options that give the program this trait, or says `always`.
_TRAITS = (
    "scripted",  # the option gives the pattern or script, so the first operand is none
    "stops",  # options end at the first operand
    "strict",  # an option that is not listed makes it unreadable
    "verbatim",  # it has no options that matter
    "whole",  # a word with one dash is one option
    "here",  # with no operand, it works on the current folder
    "stages_all",  # it puts the repository's new files into Git
    "passes",  # a pattern need not name these when they come first
    "names",  # it prints the names of the files that it goes through
    "sifts",  # it prints only whole lines of its input
    "alters",  # unless it has one of these
    "skips_hidden",
    "skips_ignored",
    "sees_hidden",
    "sees_ignored",
    "follows_links",
    "sees_untracked",  # of Git's commands, which otherwise take only the files that it tracks
)


def _add(
    programs: str, operands: str = "any*", modes: Mapping[str, str] | None = None, **lists: str
) -> None:
    traits = {
        name: frozenset(re.split("[ |]+", lists.pop(name))) for name in _TRAITS if name in lists
    }
    spellings = [(role, each.split("|")) for role, given in lists.items() for each in given.split()]
    options = {name: role for role, same in spellings for name in same}
    moded = tuple((frozenset(k.split()), tuple(v.split())) for k, v in (modes or {}).items())
    for given in (*traits.values(), *(given for given, _ in moded)):
        options |= {name: "flag" for name in given - options.keys() if name.startswith("-")}
    aliases = {same[0]: same[-1] for _, same in spellings if same[1:]}
    program = Program(tuple(operands.split()), options, aliases, moded, traits)
    PROGRAMS.update(dict.fromkeys(programs.split(", "), program))


# They run a command in a way that is not modelled, or change what later words mean.
OPAQUE = re.compile(
    r"(?:a|k|mk|c|tc|fi|rba)sh|pwsh|powershell|cmd|busybox|toybox"
    r"|doas|su|sg|runuser|pkexec|setpriv|chroot|unshare|nsenter|fakeroot|bwrap|firejail"
    r"|parallel|ionice|chrt|taskset|prlimit|setsid|unbuffer|flock"
    r"|watch|script|strace|ltrace|caffeinate|systemd-run|at|batch|ssh|tmux|screen"
    r"|eval|exec|builtin|trap|alias|hash|enable|fc|jobs|bind|compgen|complete|pushd|popd"
    r"|for|select|case|esac|in|function|coproc|\[\[|\]\]|shopt|let|getopts|read|mapfile|readarray"
    r"|if|then|elif|else|fi|while|until|do|done|[!{}]|declare|typeset|local|readonly|unset|setopt"
)
# A virtual environment's script only puts its programs first.
ACTIVATE = re.compile(r"(?:.*/)?(?:bin|Scripts)/activate")
# The folders in which a project's own copies of programs are installed.
INSTALLED = re.compile(r"(?:\./)?(.*/)??(\.?venv/bin/|node_modules/\.bin/)([^/]+)")
SHELL_OPTIONS = re.compile(r"[-+][euxv]*o?|pipefail|errexit|nounset|xtrace")
# Shell variables that no program sees, since by custom the environment has no such names.
LOCAL_VARIABLE = re.compile(r"(?!.*_proxy$|npm_|(?:cd|f|man|module_)?path$)[a-z][a-z0-9_]*|[A-Z]")
DEVICES = re.compile(r"/dev/(?:null|stdin|stdout|stderr|fd/(?:[012]|63))")
FILE_TYPES = {
    "py": "*.py *.pyi", "js": "*.js *.jsx *.vue *.cjs *.mjs", "ts": "*.ts *.tsx *.cts *.mts",
    "rust": "*.rs", "go": "*.go", "java": "*.java *.jsp *.jspx *.properties",
    "python": "*.py *.pyi", "typescript": "*.ts *.tsx *.cts *.mts", "md": "*.md *.mdx *.markdown",
    "c": "*.[chH] *.[chH].in *.cats", "css": "*.css *.scss", "html": "*.htm *.html *.ejs",
}  # fmt: skip

# `[^...]` may hold the delimiter, which not every sed reads alike.
_REGEX = r"(?:\[\^?+\]?+(?:\[:\w+:\]|(?!(?P={0})|\[[:.=])[^\]\n])*+\]|\\.|(?!(?P={0}))[^\\\[\n])*+"
_ADDRESS = r"(?:[0-9$+~]++|(?P<{0}>/)" + _REGEX + "/I?)"
# Each matches the scripts that run nothing and open no file.
SCRIPTS = {
    "sed": re.compile(
        rf"(?:[\s;}}]*+(?:{_ADDRESS.format('a')}(?:, *{_ADDRESS.format('b')})?)?[ !]*+"
        rf"(?:s(?P<s>[^\w\s\\\[]){_REGEX.format('s')}(?P=s)(?:\\.|(?!(?P=s))[^\\\n])*+(?P=s)[gipIM0-9]*+"
        r"|[aic](?:\\.|[^\\\n])*+|\{|[pdqnNDPgGhHxlz=](?=[\s;}]|\Z)))*+[\s;}]*+",
        re.DOTALL,
    ),
    "awk": re.compile(
        r"(?!.*(?:system|getline|ENVIRON|ARG[VC]|SYMTAB|@|(?<!\|)\|(?!\|)|\\\n"
        # A `>` after `print` is a redirection, unless the statement has plainly ended.
        r"""|print(?:"(?:\\.|[^"\\])*+"|,\s*+|&&\s*+|\|\|\s*+|[^;}"/>\#])*+(?:>|[/\#].*>)))"""
        r".*",
        re.DOTALL,
    ),
    "jq": re.compile(r"(?!.*(?:(?<![.\w])env\b|\$\s*ENV|\b(?:import|include)\s*\")).*", re.DOTALL),
}

# fmt: off
# Text
_add("echo, true, false, :, pwd, sleep, seq, basename, dirname, tr, expr, uname, whoami, id, nproc,"
     " which, type, exit, break, continue", "text*", verbatim="always")
_add("printf", "text*", hidden="-v", stops="always")
_add("test, [", "text*", hidden="-v -R", whole="always")
_add("wait", "text*", hidden="-p")
_add("date", "text*", text="-d|--date", read="-f|--file", list="-r", flag="-s|--set", suffix="-I")

# Reading files
_add("cat, tac, rev, md5sum, sha1sum, sha256sum, shasum, cksum, cmp, comm, od, hexdump, strings, "
     "column, paste, fold, expand, less, more", "read*", hidden="--check")
_add("base64", "read*", write="-o|--output", read="-i|--input")
_add("head, tail", "read*", text="-n|--lines -c|--bytes", sifts="always", alters="-c --bytes -v")
_add("nl", "read*", text="-b -w -s -v -n")
_add("wc", "read*", hidden="--files0-from")
_add("cut", "read*", text="-d|--delimiter -f|--fields -c|--characters -b|--bytes")
_add("sort", "read*", text="-k|--key -t|--field-separator -S", write="-o|--output -T",
     hidden="--files0-from --compress-program", sifts="always")
_add("uniq, xxd", "read write*", text="-f -s -l")
_add("file", "read*", hidden="-f|--files-from -C|--compile", read="-m")
_add("diff", "search*", text="-U -I -L", skip="-x|--exclude", search="--from-file --to-file",
     read="-X", follows_links="always")
_add("jq", "jq read*", hidden="-f|--from-file -L --library-path --slurpfile --rawfile --argfile",
     text="--indent", pair="--arg --argjson")
_add("awk, gawk, mawk", "awk read*", text="-F -v", stops="always", strict="always")
_add("sed", "sed read*", {"-i -I --in-place": "sed write*"}, sed="-e|--expression",
     suffix="-i|--in-place -I", scripted="-e --expression", strict="always",
     flag="-n|--quiet -E|--regexp-extended -r -s -u -z")
_GREP = "-e|--regexp -A|--after-context -B|--before-context -C -m|--max-count"
_add("grep, egrep, fgrep", "text read*",
     {"-r -R --recursive --dereference-recursive -d --directories": "text search*"},
     text=f"{_GREP} -d|--directories -D", read="-f|--file --exclude-from", only="--include",
     skip="--exclude", skip_folder="--exclude-dir", scripted="-e --regexp -f --file",
     here="-r -R --recursive --dereference-recursive -d --directories",
     follows_links="-R -S --dereference-recursive", names="-l --files-with-matches",
     sifts="always", alters="-o --only-matching -n -c -b -H --label")
_add("rg", "text search*", {"--files": "list*"},
     text=f"{_GREP} --context -T|--type-not -r|--replace -M|--max-columns -d|--max-depth -j -E "
          "--color --sort --max-filesize",
     type="-t|--type", filter="-g|--glob --iglob", read="-f|--file", here="always",
     hidden="--pre --hostname-bin --ignore-file --type-add", scripted="-e --regexp -f --file",
     names="-l --files-with-matches --files", skips_hidden="always", skips_ignored="always",
     sees_hidden="-. --hidden -u --unrestricted -t --type", follows_links="-L --follow",
     sees_ignored="-u --unrestricted --no-ignore --no-ignore-vcs --no-ignore-dot "
                  "--no-ignore-parent")

# Listing
_add("ls", "list*", text="-I|--ignore", here="always")
_add("stat, realpath, readlink, df", "list*", text="--format")
_add("du", "list*", text="-d|--max-depth --exclude", read="-X", hidden="--files0-from")
_add("tree", "list*", text="-L -I -P", write="-o", hidden="--fromfile -R")
_add("fd", "text list*", text="-e|--extension -t|--type -d|--max-depth -E|--exclude",
     hidden="-x|--exec -X|--exec-batch", list="--search-path --base-directory")
# `find` has a grammar of its own. These are the words of its expression.
_add("find", "list*", only="-name -iname", command="-exec", replace="-delete",
     write="-fprint -fprint0 -fprintf -fls", hidden="-execdir -ok -okdir -files0-from",
     text="-path -ipath -wholename -regex -iregex -type -maxdepth -mindepth -size -mtime -mmin "
          "-newer -perm -user -printf", alters="-printf -ls -exec")

# Changing files
_add("mkdir", "write*", text="-m|--mode")
_add("touch", "write*", text="-d -t", list="-r")
_add("tee, truncate", "write*")
_add("rm, rmdir, unlink, shred", "replace*", flag="-r|--recursive -f|--force")
_add("chmod, chown", "replace*")
_add("cp", "search* into", flag="-l|--link -s|--symbolic-link", follows_links="-L --dereference",
     hidden="-t|--target-directory -T|--no-target-directory --parents -S|--suffix")
_add("mv", "move* into", hidden="-t|--target-directory -T|--no-target-directory -S|--suffix")

# The network
_add("curl", "url*", url="--url -x|--proxy", write="-o|--output -D -c", hidden="-K|--config",
     read="-T|--upload-file", text="-X -w -m --max-time --connect-timeout --retry -A -u -e",
     data="-d|--data --data-binary --data-urlencode --data-raw --json -F|--form -H|--header -b")
_add("wget", "url*", write="-O|--output-document -o -P", read="--post-file --body-file",
     hidden="-i|--input-file -e", text="-T -t -U --header")

# Launchers. An option that is not listed makes the command unreadable.
_add("timeout", "text command", text="-k|--kill-after -s|--signal",
     flag="--preserve-status --foreground -v")
_add("time, nohup", "command", flag="-p")
_add("nice", "command", text="-n")
_add("stdbuf", "command", text="-i -o -e")
_add("env", "command", text="-u|--unset", flag="-i", folder="-C|--chdir")
_add("command", "command", {"-v -V": "text*"})
_add("sudo", "command", text="-u -g", flag="-E -H -n")
_add("xargs", "command", text="-n -P -L -I", flag="-0|--null -r|--no-run-if-empty -t")
_add("sh, bash, dash, zsh", "hidden*", {"-c": "line hidden*"}, flag="-l -e -u -x", stops="always",
     strict="always")
_add("uv", folder="--directory", passes="-q --quiet --directory")
_add("uv run", "command", folder="--directory", list="--project", read="--env-file",
     text="--with --extra --group --package", any="-p|--python",
     flag="-m|--module -q|--quiet --frozen --locked --no-sync --offline --all-extras --all-groups "
          "--dev --no-dev --active --no-project --isolated")
_add("uvx, uv tool run, pipx run", "command", text="--from --with --spec -p|--python", flag="-q")
_add("poetry run, pipenv run, pdm run, pnpm exec, bundle exec", "command")
_add("npx", "command", flag="-y|--yes --no --no-install", text="-p|--package")

# Interpreters
_add("python, py", "read any*", {"-c": "any*"}, code="-c", command="-m", text="-W -X",
     stops="always", passes="-u -B -I -W -3")
_add("node", "read any*", {"-e --eval -p --print": "any*"}, code="-e|--eval -p|--print",
     stops="always")
_add("perl, ruby", "any*", code="-e -E", suffix="-i")

# Building and testing
_add("pytest, py.test", "test*", text="-k -m -n -W -r --tb --maxfail --durations --timeout",
     list="--ignore --deselect --rootdir --cov", read="-c", replace="--basetemp",
     write="--junitxml --junit-xml --log-file", any="-o|--override-ini --cov-report")
_add("unittest, mypy, pyright, flake8, pylint, py-compile", "read*", text="-k -p",
     write="--cache-dir --junit-xml --output-file --output")
_add("ruff check, ruff format, black, isort", "write*", write="-o|--output-file --cache-dir",
     text="--select --ignore --extend-select --output-format --line-length")
_add("make", "text*", folder="-C|--directory", read="-f|--file --makefile", list="-I",
     hidden="-E|--eval", suffix="-j|--jobs", passes="-C --directory -s -j --jobs")
_FOLDER = "--prefix -C --dir --cwd"
_add("npm", folder=_FOLDER, list="-w|--workspace", passes=f"{_FOLDER} -s -w --workspace")
_add("pnpm", folder=_FOLDER, list="-F|--filter", passes=f"{_FOLDER} -s -F --filter -r")
_add("yarn", folder=_FOLDER, passes=f"{_FOLDER} -s")
_add("go", folder="-C", passes="-C")
_add("go test, go build, go vet", whole="always", text="-run -bench -count -timeout -tags",
     write="-o -coverprofile", folder="-C",
     hidden="-exec -toolexec -vettool -overlay -ldflags -gcflags -gccgoflags")
_add("cargo test, cargo build, cargo check, cargo clippy, cargo fmt", hidden="--config -Z",
     text="-p|--package --features", write="--target-dir")

# Git
_add("git", folder="-C", text="-c", any="--git-dir --work-tree", passes="-C --no-pager -P")
_add("git status, git ls-tree, git rev-parse, git describe", "list*")
_add("git check-ignore", "text*")
_add("git ls-files", "list*", read="-X|--exclude-from", names="always", here="always",
     skips_ignored="always", sees_ignored="-o --others -i --ignored", follows_links="always",
     sees_untracked="-o --others -i --ignored --recurse-submodules")
_add("git diff, git log, git show, git blame, git shortlog, git cat-file, git rev-list, "
     "git reflog", "revision*", {"--no-index": "search*"}, write="--output",
     hidden="--ext-diff --stdin --batch --batch-command --submodule",
     text="-G --grep --author --since --until --message", read="-O --contents", lines="-L",
     suffix="-S")
_add("git grep", "text revision*", {"--no-index --untracked": "text pathspec*"},
     text=f"{_GREP} --context --max-depth --threads", read="-f", scripted="-e -f", here="always",
     hidden="-O|--open-files-in-pager --recurse-submodules", names="-l", skips_ignored="always",
     sees_ignored="--no-index --no-exclude-standard", sees_untracked="--no-index --untracked")
_add("git stash", "read*", text="-m|--message", flag="-a|--all", hidden="--pathspec-from-file",
     stages_all="-u --include-untracked")
_add("git add", "staged*", {"-u --update": "read*"}, flag="-f|--force",
     hidden="--pathspec-from-file")
_add("git commit", "read*", text="-m|--message --author --date -C -c",
     read="-F|--file -t|--template", flag="-n|--no-verify", hidden="--pathspec-from-file")
_add("git switch", "text*", text="-c|--create -C|--force-create", flag="-f|--force -m|--merge")
_add("git checkout, git restore, git rm", "write*", text="-b -B", flag="-f|--force")
_add("git mv", "move* into", flag="-f|--force")
_add("git branch, git tag", "text*", text="--contains --merged --sort --format",
     flag="-d|--delete -f|--force")
_add("git fetch, git pull, git push, git clone, git ls-remote", flag="-f|--force",
     hidden="--upload-pack --receive-pack --exec")
# fmt: on

UNKNOWN = Program(("any*",), {}, {}, (), {})
# The first words of those that have subcommands.
PARENTS = frozenset(name.rsplit(" ", cut)[0] for name in PROGRAMS for cut in (1, 2) if " " in name)
