import pytest

from wal_gateway.policy.matchers.shell.reader import MAX_LINE_CHARS


@pytest.mark.parametrize(
    "line",
    [
        "git status",
        "git status | wc -l",
        'wc "a;b"',
        "wc 'a && $(b) # `c` \\'",
        "  git   status\t-s \n\n wc\n",
        "git status && wc || wc; wc &",
        "git status |\n wc",
        "git status | wc | wc\nwc x",
        "g\"it\" 'status'",
        "git status 2>&1",
        "git status >/dev/null 2>&1",
        "git status 2> /dev/null | wc",
        "git status &>/dev/null",
        "git 2>&- status </dev/null",
        "(git status; wc) 2>&1 | wc",
        "{ git status; } >/dev/null",
        "if git status; then wc; else ! wc; fi",
        "while git status; do wc; done",
        "wc *.py src/{a,b}.txt ~/notes",
        "wc sudo env X=1 done é",
        "# note\ngit \\\n status # more",
        'wc "a\\|b" "#12" a\\ b',
        "wc <<'E'\n$(touch x)\nE",
        "wc \"$(cat <<'E'\ntouch x\nE\n)\"",
        "for f in a b; do wc $f; done",
    ],
)
def test_an_allow_covers_lines_made_only_of_its_commands(rule, line):
    assert rule("command", "git status", "wc").allow(line) == "yes"


@pytest.mark.parametrize(
    "line",
    [
        *(f"git status {joint} touch x" for joint in ("&&", "||", ";", "&", "|", "|&", "\n")),
        *(f"git status {arrow} f" for arrow in (">", ">>", ">|", "2>", "&>", ">&", "<", "<>")),
        "git status | wc | wc\ntouch x",
        "> f",
        "wc; > f",
        "(git status) > f",
        "{ git status; } > f",
        "git status > /dev/null/../../f",
        "git status &>/dev/null touch x",
        "./git status",
        "/usr/bin/git status",
        "GIT status",
        "git statusx",
        "git",
        "'git status'",
        "git\u00a0status",
        "git -C x status",
        "git stat?s",
        "sh -c 'git status'",
        "env git status",
        "X=1 git status",
        "PATH=.; git status",
        "for PATH in .; do git status; done",
        "wc() { git status; }; wc",
        "wc () ( git status )",
        "((wc))",
        "wc $(touch x)",
        'wc "$(touch x)"',
        "wc `touch x`",
        "wc <(touch x)",
        "wc $HOME",
        "wc \\ #; uname",
        "wc ${x:-`uname`}",
        "wc <<E\n$(touch x)\nE",
        "wc <<< $x",
        "wc >&'$(touch x)'",
        "wc {PATH}>/dev/null",
        "git status\r\n",
        "wc 'a\0'",
        "wc 'open",
        "git status &&",
        "(git status",
        "",
        " \n",
    ],
)
def test_an_allow_covers_nothing_else(rule, line):
    assert rule("command", "git status", "wc").allow(line) == "no"


@pytest.mark.parametrize(
    "line",
    [
        "git push",
        "ls; git push",
        "ls | wc | wc\ngit push origin",
        "/usr/bin/git push",
        "X=1 Y='a b' git push",
        "GIT Push",
        "g\"it\" p'u'sh",
        "git -C x push",
        "git -c a=b --no-pager --git-dir=x push",
        "git >f push",
        "2>&1 git push",
        "ls &>/dev/null git push",
        "(git push)",
        "! git push",
        "if true; then git push; fi",
        "f() { git push; }; f",
        "for i in 1; do git push; done",
        "case a in a) git push;; esac",
        "time git push",
        "sudo -u me /usr/bin/git push",
        "sh -c 'git push'",
        "echo push | xargs git",
        "find . -exec git push ';'",
        "echo $(git push)",
        "echo \\ #; git push",
        "echo ${x:-`git push`}",
        "g\\it pu\\\nsh",
        "X=push; git $X",
        "{git,push}",
        "git push\r\n",
    ],
)
def test_a_deny_finds_its_command_anywhere_in_the_line(rule, line):
    assert rule("command", "git push").deny(line) == "yes"


@pytest.mark.parametrize(
    "line",
    [
        "grep push notes",
        "echo git push",
        "echo 'a; git push'",
        "git stash push",
        "git commit -m push",
        "git --git-dir=x log push",
        "git pushy",
        "git status; push",
        "git add *.py",
        "git show HEAD@{1}",
        "[ -f x ] && ls > f",
        "find . -name '*.py'",
        "",
    ],
)
def test_a_deny_leaves_other_commands_alone(rule, line):
    assert rule("command", "git push").deny(line) == "no"


@pytest.mark.parametrize(
    "line",
    [
        "echo $HOME",
        "bash run.sh",
        "/usr/bin/ENV -S ls",
        "git >&-push",
        "git pus?",
        "git p{u,{}}sh",
        "git -C x p*",
        "/usr/bin/gi[t] push",
        "printf -v PATH .",
        "source x",
        "ls 'open",
        "ls;" * 3000,
        "ls " + "x" * MAX_LINE_CHARS,
    ],
    ids=lambda line: line[:20],
)
def test_a_line_that_could_hide_the_command_is_unreadable(rule, line):
    assert rule("command", "git push").deny(line) == "unreadable"


@pytest.mark.parametrize(
    ("pattern", "line", "answer"),
    [
        ("rm -rf", "rm -fr x", "yes"),
        ("rm -rf", "rm -R x -vf", "yes"),
        ("rm -rf", "rm -fr $X", "yes"),
        ("rm -rf", "rm -r x", "no"),
        ("rm -rf", "rm *", "unreadable"),
        ("rm -rf", "rm build/*", "no"),
        ("rm -rf /", "rm -rf {/,a}", "yes"),
        ("rm -rf /", "rm -rf a /", "yes"),
        ("rm -rf /", "rm -rf /tmp/a", "no"),
        ("git push --force", "git push origin main --force", "yes"),
        ("git push --force", "git push --forc", "yes"),
        ("git push --force", "git push --force-with-lease", "no"),
        ("git push --force", "git push --{force,}", "yes"),
        ("find -delete", "find . -maxdepth 1 -ls", "no"),
        ("git clean -xX", "git clean -Xx", "yes"),
        ("npm --tag=latest", "npm publish --tag=latest $X", "yes"),
        ("npm --tag=latest", "npm publish --tag=next", "no"),
        ("cargo publish", "cargo +nightly publish", "yes"),
        ("sudo", "ls && sudo ls", "yes"),
        ("/bin/rm", "rm x", "yes"),
    ],
)
def test_a_deny_finds_options_in_any_order_or_grouping(rule, pattern, line, answer):
    assert rule("command", pattern).deny(line) == answer


def test_an_allow_may_name_a_program_by_one_path(rule):
    script = rule("command", "./gradlew test")
    assert script.allow("./gradlew test --info") == "yes"
    assert script.allow("gradlew test") == script.allow("/tmp/gradlew test") == "no"


def test_the_except_of_an_allow_is_broad(rule):
    git = rule("command", "git", "find", excepts=["git push", "find -delete"])
    assert git.allow("git log; git status; find . -name x -type d") == "yes"
    for line in ("git log; git -C x PUSH", "git pus?", "find . -delete", "find . -exec rm ';'"):
        assert git.allow(line) == "no"


def test_the_except_of_a_deny_is_narrow_and_covers_one_segment(rule):
    git = rule("command", "git", excepts=["git status"])
    assert git.deny("git status; ls") == "no"
    for line in ("git status; git push", "./git status", "git status > f", "git status $X"):
        assert git.deny(line) == "yes"


def test_a_deny_takes_a_list_as_lines_and_as_an_argv(rule):
    push = rule("command", "git push", excepts=["git push --dry-run"])
    for value in (["ls", "git push"], ["git", "-C", "a b", "push"], ["sudo", "git", "push"]):
        assert push.deny(value) == "yes"
    assert push.deny(["git", "status"]) == "no"


def test_an_allow_takes_a_list_only_as_lines(rule):
    listing = rule("command", "ls", "git status")
    assert listing.allow(["ls -l", "git status"]) == "yes"
    assert listing.allow(["ls", "reboot"]) == "no"


def test_words_are_found_in_a_line_too_long_to_read(rule):
    line = "echo " + "x" * MAX_LINE_CHARS + "; git push"
    assert rule("command", "git push").deny(line) == "yes"
    assert rule("command", "echo", "git").allow(line) == "no"
