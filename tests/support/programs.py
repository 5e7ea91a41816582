"""Locate the external programs that some tests require."""

import os
import shutil

import pytest


def require_program(name):
    """Return the path of the executable `name`. If it is missing, fail the test in CI and skip it elsewhere."""
    if executable_path := shutil.which(name):
        return executable_path
    if os.environ.get("CI"):
        pytest.fail(f"{name} is not installed")
    return pytest.skip(f"{name} is not installed")
