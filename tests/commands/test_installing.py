"""fedbus outside its checkout, with only what it declares that it needs."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from local_stack import ROOT
from support import command

UV = shutil.which("uv") or ROOT / ".tools" / "bin" / "uv"


def test_the_version_is_the_project_s():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert command("--version").out == f"fedbus {version}\n"


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_and_a_git_url_installs_the_same(tmp_path):
    inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}

    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, env=inherited, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    # A repository of its own, so that changes which are not committed yet are tested too.
    source, pins = tmp_path / "source", tmp_path / "pins.txt"
    for folder in ("libs", "services", "schemas"):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.org"
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=A copy"]):
        run(*git, *step, cwd=source)
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["uv"]
    pins.write_text("\n".join(settings["constraint-dependencies"]))

    def installed(requirement, name):
        run(UV, "venv", "--python", sys.executable, name)
        run(UV, "pip", "install", "--python", name, "--constraint", pins, requirement)
        (packages,) = (tmp_path / name).glob("lib/*/site-packages")
        ours = (path for path in packages.glob("fedbus*/**/*") if path.is_file())
        files = {p.relative_to(packages): p.read_bytes() for p in ours if "dist-info" not in str(p)}
        return files, run(UV, "pip", "list", "--python", name, "--format", "freeze")

    run(UV, "build", "--wheel", "--out-dir", "dist", source)
    files, packages = installed(*(tmp_path / "dist").glob("*.whl"), "from-wheel")
    assert installed(f"git+{source.as_uri()}", "from-git") == (files, packages)
    assert "torch" not in packages
    assert {".py", ".html", ".css", ".js", ".typed"} <= {path.suffix for path in files}

    shutil.rmtree(source)
    result = json.loads(run("from-wheel/bin/fedbus", "demo", "--seed", "0", "--json"))
    assert result["mean"]["federated"] > result["mean"]["alone"]
    assert (tmp_path / "demo" / "report.html").exists()
