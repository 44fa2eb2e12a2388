"""The parts of the rule language that concern shell lines and searches."""

import os
import shlex
import shutil
import subprocess

import pytest

from wal_gateway.policy.matchers.shell import disk

TOOL = "tools: [{tools: shell.run, shell: command}]\n"


def verdicts(project, *lines, **args):
    return " ".join(project.run(line, **args).verdict for line in lines)


def allowing(patterns):
    return f"rules: [{{id: a, allow: shell.run, args: {{command: {{command: {patterns}}}}}}}]"


def denying(argument, matcher):
    rule = f"{{id: d, deny: shell.run, args: {{{argument}: {{{matcher}}}}}}}"
    return f"{TOOL}rules: [{{id: a, allow: '*'}}, {rule}]"


@pytest.mark.parametrize(
    ("line", "needed"),
    [
        ("pytest > out", "'>'"),
        ("pytest < in", "'<'"),
        ("CI=1 pytest", "CI="),
        ("timeout 5 pytest", "timeout"),
        ("uv run pytest", "uv run"),
        ("cd api && pytest", "cd"),
        ("git -C api status", "cd"),
        ("./.venv/bin/pytest", ".venv/bin/"),
    ],
)
def test_what_surrounds_a_command_passes_only_if_it_is_listed(project, line, needed):
    project.use(allowing("[pytest, git status]"))
    assert verdicts(project, line) == "deny"
    project.use(allowing(f"[pytest, git status, {needed}]"))
    other = line.replace("pytest", "other").replace("status", "other")
    assert verdicts(project, line, other) == "allow deny"


def test_a_pattern_may_name_a_launcher_with_its_command(project):
    project.use(allowing("[uv run pytest, timeout 5 uv run mypy, python, git -C api log]"))
    lines = ("uv run pytest -q", "timeout 5 uv run mypy", "python -m any", "git -C api log")
    assert verdicts(project, *lines) == "allow allow allow allow"
    assert verdicts(project, "pytest", "uv run mypy", "timeout 5 uv run x") == "deny deny deny"


def test_each_field_has_its_own_paths(project):
    lines = ("ls src/a.py", "cat src/a.py", "touch src/a.py", "echo src/a.py", "other src/a.py")
    for field, expected in {
        "paths": "deny deny deny allow deny",
        "reads": "allow deny allow allow deny",
        "writes": "allow allow deny allow deny",
    }.items():
        project.use(denying(f"command.{field}", "path: ['src/**']"))
        assert verdicts(project, *lines) == expected, field
        assert verdicts(project, "cat $X") == "ask"


def test_host_rules_see_the_urls_of_a_line(project):
    project.use(denying("command.hosts", "host: ['*.bad.test']"))
    denied = (
        "curl -sS -o out a.bad.test/x",
        "u=https://a.bad.test; wget $u/x",
        "git clone git@a.bad.test:x/y",
        "other --url=https://A.bad.test./",
        "eval curl https://a.bad.test",
    )
    assert set(verdicts(project, *denied).split()) == {"deny"}
    lines = ("curl https://good.test/a.bad.test", "echo https://a.bad.test", "curl $URL")
    assert verdicts(project, *lines) == "allow allow ask"


def test_a_field_cannot_be_evaluated_unless_the_line_is_declared(project):
    project.use(denying("command.paths", "path: ['src/**']").removeprefix(TOOL))
    assert project.run("ls").reason == "unevaluable"


def test_an_allow_of_paths_must_cover_what_a_search_reaches(project):
    rule = "{id: a, allow: '*', args: {command.paths: {path: ['./**'], except: ['**/*.env']}}}"
    project.use(f"{TOOL}rules: [{rule}]")
    lines = ("grep -r x src", "grep -r x config", "grep -R x linked", "cat $X")
    assert verdicts(project, *lines) == "allow deny deny deny"


@pytest.mark.parametrize("shell", ["powershell", "cmd", "C:\\bin\\pwsh.exe", "fish"])
def test_another_shells_line_is_never_allowed_and_denies_still_match(unchanged_project, shell):
    lines = ("git status", "git push -f", "Get-Content config\\prod.env", "del .git\\config")
    assert verdicts(unchanged_project, *lines, shell=shell) == "ask deny deny deny"
    assert verdicts(unchanged_project, "git status", shell="/bin/zsh") == "allow"


@pytest.mark.parametrize(
    "test", ["args: {command: {command: ls}}", "when: command(args.command, 'ls')"]
)
def test_nor_where_the_policy_declares_nothing(project, test):
    project.use(f"rules:\n  - id: a\n    allow: '*'\n    {test}\n")
    assert project.decide("Bash", command="ls").verdict == "allow"
    assert project.decide("PowerShell", command="ls").verdict == "deny"
    assert project.decide("Bash", command="ls", shell="powershell").verdict == "deny"


def test_a_line_starts_in_its_cwd(unchanged_project):
    folder = unchanged_project.folder
    assert verdicts(unchanged_project, "cat *", cwd=str(folder / "config")) == "deny"
    lines = ("pytest", f"cd {folder} && pytest")
    assert verdicts(unchanged_project, *lines, cwd=str(folder.parent)) == "ask allow"
    assert verdicts(unchanged_project, "cat *", cwd="config") == "deny"


def test_a_search_tool_is_stopped_only_if_it_would_read_a_denied_file(project):
    def search(path=".", **args):
        return project.decide("files.search", path=path, **args).verdict

    assert (search(), search(glob="*.env")) == ("allow", "deny")
    project.write("api/deep/.env.local")
    assert (search(), search("api"), search("src")) == ("deny", "deny", "allow")
    assert (search(glob="*.{py,md}"), search(glob="!/api/deep")) == ("allow", "allow")
    assert verdicts(project, "rg x", "rg --hidden x", "rg -t sh x") == "allow deny deny"
    assert search(glob="!.env.local *") == "deny"
    assert project.decide("files.list", path=".").verdict == "allow"


@pytest.mark.needs("git")
@pytest.mark.parametrize(
    ("folder", "line"),
    [
        (".", "git add -A"),
        ("src", "git add -A"),
        ("src", "git add ."),
        ("src", "git add :/"),
        (".", "git add api"),
        (".", "git add src tests config"),
        (".", "git add '*.local'"),
        (".", "git add '*.py'"),
        (".", "git add -u"),
        (".", "git stash"),
        (".", "git stash -u"),
    ],
)
def test_adding_is_denied_exactly_if_real_git_takes_in_a_new_secret(project, folder, line):
    def git(line, folder="."):
        environment = {"PATH": os.environ["PATH"], "HOME": str(project.home)}
        options = {"cwd": project.folder / folder, "capture_output": True, "check": True}
        return subprocess.run(shlex.split(line), env=environment, **options).stdout

    project.write("../home/.gitconfig", "[user]\nname = A\nemail = a@example.test\n")
    project.write("tests/fixture.pem")
    for step in ("git init", "git add -A", "git commit -m first"):
        git(step)
    project.write(".git/info/exclude", ".envrc\n")
    for name in (".env", "src/.envrc", "api/.env.local"):
        project.write(name, "KEY=made-up\n")
    verdict = verdicts(project, line, cwd=str(project.folder / folder))
    git(line, folder)
    is_taken = b"made-up" in git("git diff --cached") + git("git log --all -p")
    assert verdict == ("deny" if is_taken else "allow")


def test_where_git_cannot_list_new_files_any_that_is_not_ignored_counts(project):
    project.write("api/.env.local")
    assert verdicts(project, "git add -A", "git add src config") == "deny allow"
    assert ".gitignore" in project.run("git add .").message


def test_a_condition_sees_what_a_search_reaches(project):
    project.use("""
tools: [{tools: search, search: {in: path}}]
rules: [{id: a, allow: search, when: "!path(args.path, '**/*.env')"}]
""")
    found = [project.decide("search", path=path).verdict for path in ("src", "config")]
    assert found == ["allow", "deny"]


def test_a_search_finds_a_denied_folder_under_its_real_name(project):
    (project.folder / "private").symlink_to("api")
    project.use(denying("command.reads", "path: ['private/**']"))
    lines = ("grep -r x .", "grep -r x . --include='*.py'")
    assert verdicts(project, *lines) == "deny allow"


def test_a_walk_that_costs_too_much_is_asked_about(project, monkeypatch):
    for number in range(60):
        project.write(f"node_modules/{number}.js")
    monkeypatch.setattr(disk, "MAX_ENTRIES", 50)
    decision = project.run("grep -r x node_modules")
    assert (decision.verdict, decision.reason) == ("ask", "unreadable")
    assert "give it a smaller folder" in decision.message
    assert verdicts(project, "rg x", "cat node_modules/*") == "allow ask"


def test_a_refusal_says_what_would_pass(unchanged_project):
    assert "These run without approval" in unchanged_project.run("terraform apply").message
    assert "a variable that the line does not set" in unchanged_project.run("ls $X").message
    assert "--include" in unchanged_project.run("grep -r x .").message


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("ls | wc -l && terraform apply; docker ps", "do not include `terraform`, `docker`."),
        ("pytest && git -C src checkout main", "do not include `git checkout main`."),
        ("ls; git commit --amend -m made-up", "do not include `git commit --amend`."),
        ("KEY=made-up timeout 5 pytest", "do not include `KEY=`."),
        ("uv run python --token=made-up x.py", "do not include `python --token=`."),
        ("curl -H 'Key: made-up' https://made-up.test", "do not include `curl`."),
        ("ls && rm made-up", "It has `rm`."),
        ("git add . && git push -uf made-up", "It has `git push --force`."),
        ("cd config && cat prod.txt prod.env | wc", "It names `config/prod.env`."),
        ("cat README.md ../other/notes.txt", "It names `../other/notes.txt`."),
        ("ls; mv .git old", "It would change `.git`."),
        ("ls src; grep -r x config", "It would read `config/prod.env`."),
        ("ls; wc -l $FILE made-up; pwd", "the command that starts with `wc`."),
        ("cat 'a`\u202e.pem'", "It names `a'\\u202e.pem`."),
        (f"cat {'a' * 200}.pem", f"It names `...{'a' * 96}.pem`."),
    ],
)
def test_a_refusal_names_its_cause_and_nothing_else_of_the_line(unchanged_project, line, named):
    decision = unchanged_project.run(line)
    assert named in decision.message
    assert "made-up" not in decision.message
    assert "`" not in "".join(decision.errors.values())  # these are recorded in the clear


def test_a_refusal_never_quotes_a_url(project):
    project.use(denying("command.hosts", "host: [bad.test]"))
    assert project.run("curl https://bad.test/?key=x").message.endswith("by the rule 'd'.")


@pytest.mark.parametrize(
    "line",
    [
        "echo " + "$(" * 5000,
        "echo " + "{a,b}" * 40,
        "a=xx; " + "a=$a$a; " * 60 + "echo $a",
        "for a in {1..99}; do for b in {1..99}; do for c in {1..99}; do ls; done; done; done",
        "while true; do cd src; done",
        "env " * 3000 + "ls",
        "sed '" + "/[" * 4000 + "'",
        "awk '" + "print " * 1300 + "|'",
        "cat a\ud800",
    ],
    ids=lambda line: ascii(line[:12]),
)
def test_a_line_beyond_the_limits_is_asked_about(unchanged_project, line):
    assert verdicts(unchanged_project, line) == "ask"


@pytest.mark.needs("grep", "find")
@pytest.mark.parametrize(
    "line",
    [
        "grep -r KEY .",
        "grep -r KEY src api",
        "grep -R KEY api",
        "grep -r KEY . --include='*.py'",
        "grep -r KEY . --include='*.env' --exclude=x",
        "grep -r KEY . --exclude=x --include='*.py'",
        "grep -r KEY . --exclude='*.env'",
        "grep -r KEY . --exclude-dir=config --exclude=.env",
        "grep -r KEY . --exclude-dir=config",
        "find api -name '*.txt' -exec grep KEY {} +",
        "find . -name '*.py' | xargs grep KEY",
        "find . -name '*.py' -o -name '*.env' | xargs grep KEY",
    ],
)
def test_a_search_is_denied_exactly_if_the_real_program_reads_a_secret(project, line):
    for name in (".env", "config/prod.env"):
        project.write(name, "KEY=made-up\n")
    (project.folder / "api/link.txt").symlink_to("../.env")
    bash = [shutil.which("bash"), "--norc", "-c", line]
    printed = subprocess.run(bash, cwd=project.folder, capture_output=True, text=True).stdout
    assert verdicts(project, line) == ("deny" if "made-up" in printed else "allow")
