"""A user's pip installs the package on the oldest and the newest Python, and the demo runs."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PYTHONS = {"debian": "/usr/bin/python3", "newest": os.environ.get("WAL_GATEWAY_TEST_NEWEST_PYTHON")}

pytestmark = [pytest.mark.needs("git"), pytest.mark.timeout(900)]


def run(*command, cwd=None):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "WAL_"))}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("which", PYTHONS)
def test_a_wheel_and_a_git_url_install_and_run_the_demo(which, tmp_path):
    if not shutil.which(python := PYTHONS[which] or ""):
        pytest.skip("needs /usr/bin/python3, and WAL_GATEWAY_TEST_NEWEST_PYTHON for the newest")
    if which == "newest":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        minor = int(run(python, "-c", "import sys; print(sys.version_info.minor)"))
        assert project["requires-python"].endswith(f"<3.{minor + 1}")
    run(python, "-m", "venv", tmp_path / "venv")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    [wheel] = tmp_path.glob("*.whl")
    pip, command = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/wal-gateway"
    for name, source in (("wheel", wheel), ("git", f"git+{ROOT.as_uri()}")):
        assert not command.exists()
        run(pip, "install", "--no-compile", "--disable-pip-version-check", source)
        (folder := tmp_path / name).mkdir()
        assert "each order paid once" in run(command, "demo", cwd=folder)
        run(pip, "uninstall", "--yes", "wal-gateway")
