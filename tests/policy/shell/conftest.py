from pathlib import Path

import pytest

from wal_gateway.policy import load_policy
from wal_gateway.policy_tools.simulate import MemoryHistory, make_call

STARTER = Path(__file__).parents[3] / "starters" / "coding-agent.yaml"
FILES = """
    .git/config .env .env.example .claude/settings.json README.md package.json api/Makefile
    src/a.py src/b.py tests/test_a.py config/prod.env config/prod.txt linked/a.txt
    ../other/notes.txt ../home/.ssh/id_ed25519 ../home/.codex/hooks.json
"""


class Project:
    """An ordinary project, with secrets that Git ignores, beside another folder and a home."""

    def __init__(self, top):
        self.folder, self.home = top / "project", top / "home"
        for name in FILES.split():
            self.write(name)
        self.write(".gitignore", ".env\n/config/*.env\nnode_modules/\n")
        (self.folder / "innocent").symlink_to(".env")
        (self.folder / "elsewhere").symlink_to("../other")
        (self.folder / "linked/out").symlink_to("../../other")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOME", str(self.home))
            self.policy = load_policy(STARTER, str(self.folder))

    def write(self, name, text=""):
        path = (self.folder / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def use(self, rules):
        self.policy = load_policy(self.write("../rules.yaml", rules), str(self.folder))

    def decide(self, tool, **args):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOME", str(self.home))
            return self.policy.decide(make_call(self.policy, tool, args), MemoryHistory(0))

    def run(self, line, **args):
        return self.decide("shell.run", **{"command": line, "cwd": str(self.folder), **args})


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def unchanged_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("lines"))
