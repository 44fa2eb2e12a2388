"""The package installs on the oldest and the newest Python that it claims, and the demo runs."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# pip would take three times as long.
UV = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")
PYTHONS = {"debian": "/usr/bin/python3", "newest": os.environ.get("WAL_GATEWAY_TEST_NEWEST_PYTHON")}

pytestmark = [pytest.mark.needs("git"), pytest.mark.timeout(900)]


def run(*command, cwd=None):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "WAL_"))}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("form", ["wheel", "git"])
@pytest.mark.parametrize("which", PYTHONS)
def test_a_wheel_and_a_git_url_install_and_run_the_demo(which, form, tmp_path):
    if not UV or not shutil.which(python := PYTHONS[which] or ""):
        pytest.skip("needs uv, /usr/bin/python3 and WAL_GATEWAY_TEST_NEWEST_PYTHON")
    if which == "newest":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        minor = int(run(python, "-c", "import sys; print(sys.version_info.minor)"))
        assert project["requires-python"].endswith(f"<3.{minor + 1}")
    source = f"git+{ROOT.as_uri()}"
    if form == "wheel":
        run(UV, "build", "--wheel", "--python", python, "--out-dir", tmp_path, ROOT)
        [source] = tmp_path.glob("*.whl")
    run(UV, "venv", "--python", python, tmp_path / "venv")
    run(UV, "pip", "install", "--python", tmp_path / "venv", source)
    assert "each order paid once" in run(tmp_path / "venv/bin/wal-gateway", "demo", cwd=tmp_path)
