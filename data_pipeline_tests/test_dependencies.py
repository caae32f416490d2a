"""pyproject.toml declares what the code imports, and constraints.txt stays within its ranges."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from data_pipeline_tests.project import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
# Each Python has one of the two: the second stands in for the first before 3.14.
ZSTANDARD = {"compression", "backports"}


def declared():
    """For users, by name: what every install has, and the extras that are not for developers."""
    extras = [own for name, own in PROJECT["optional-dependencies"].items() if name not in ("dev", "bench")]
    requirements = [Requirement(line) for lines in (PROJECT["dependencies"], *extras) for line in lines]
    return {canonicalize_name(requirement.name): requirement for requirement in requirements}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_import_is_declared():
    providers, names = packages_distributions(), declared().keys()
    undeclared = {
        module: file.name
        for file in (REPOSITORY / "data_pipeline").rglob("*.py")
        for module in set(imported(file)) - sys.stdlib_module_names - ZSTANDARD - {"data_pipeline"}
        if names.isdisjoint(map(canonicalize_name, providers.get(module, [module])))
    }
    assert not undeclared


def test_every_dependency_is_pinned_within_its_range():
    lines = (REPOSITORY / "constraints.txt").read_text().splitlines()
    pins = {canonicalize_name(name): version for name, _, version in (line.partition("==") for line in lines)}
    assert not [name for name, wanted in declared().items() if name not in pins or pins[name] not in wanted.specifier]
