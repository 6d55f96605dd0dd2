"""Tests of the version bounds in `pyproject.toml`."""

import tomllib
from pathlib import Path

PYPROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
TESTED_VERSIONS = dict(
    pin.split("==") for pin in PYPROJECT["tool"]["uv"]["constraint-dependencies"]
)


def test_every_lower_bound_is_the_tested_version():
    project = PYPROJECT["project"]
    for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in requirements:
            name, lower_bound = requirement.partition(",")[0].split(">=")
            assert lower_bound == TESTED_VERSIONS[name], requirement


def test_numba_is_limited_to_the_tested_minor_version():
    """The kernel cache uses private attributes, which any minor release may change."""
    version = TESTED_VERSIONS["numba"]
    major, minor, _ = version.split(".")
    assert f"numba>={version},<{major}.{int(minor) + 1}" in PYPROJECT["project"]["dependencies"]
