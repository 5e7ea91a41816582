"""What users install: the wheel, the package from git, and the image's locked dependencies."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.project import ROOT, UserProject
from tests.support.provider import MockProvider

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
UV = Path(sys.executable).with_name("uv")


def run_uv(*arguments):
    result = subprocess.run([UV, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with only the files that .dockerignore includes in the build context."""
    repository = UserProject(tmp_path_factory.mktemp("source"))
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, repository.path / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, repository.path)
    repository.commit()
    return repository.path


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("dist")
    run_uv("build", "--python", sys.executable, "--out-dir", output_directory, source)
    return next(output_directory.glob("*.whl"))


def test_wheel_contains_every_package_file_and_the_license(source, wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    files = {path.relative_to(source).as_posix() for path in (source / "gate").rglob("*") if path.is_file()}
    assert files <= names
    assert any(name.endswith("/LICENSE") for name in names)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_package_runs_outside_the_checkout(origin, source, wheel, project, tmp_path):
    venv = tmp_path / "venv"
    run_uv("venv", "--python", sys.executable, venv)
    requirement = wheel if origin == "wheel" else f"model-eval-gate @ git+{source.as_uri()}"
    run_uv("pip", "install", "--python", venv, requirement)

    def run_gate(*arguments, **env):
        command = [venv / "bin/gate", *arguments]
        return subprocess.run(command, cwd=project.path, env=os.environ | env, capture_output=True, text=True)

    assert run_gate("init").returncode == 0
    assert list(project.path.glob(".github/workflows/*.yml"))
    shutil.rmtree(project.path)
    project.write_policy().write_spec()
    assert run_gate("check").returncode == 1
    with MockProvider() as provider:
        assert run_gate("run", **provider.env).returncode == 0
    page = run_gate("check", "--format", "html")
    assert page.returncode == 0
    assert "</html>" in page.stdout
    assert run_gate("action", GITHUB_EVENT_NAME="schedule").returncode == 0


def test_image_lock_file_satisfies_pyproject():
    text = (ROOT / "requirements.lock").read_text()
    pins = {canonicalize_name(name): pin for name, pin in re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE)}
    project = PYPROJECT["project"]
    requirements = (
        project["dependencies"] + project["optional-dependencies"]["postgres"] + PYPROJECT["build-system"]["requires"]
    )
    for requirement in map(Requirement, requirements):
        pin = pins.get(canonicalize_name(requirement.name))
        assert pin, f"{requirement} is not locked: run scripts/lock-image"
        assert pin in requirement.specifier, f"{requirement} is not locked: run scripts/lock-image"
    assert "://" not in text
