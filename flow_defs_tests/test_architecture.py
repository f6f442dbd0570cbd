"""The pages about the code say what is so."""

import ast
import re
import tomllib
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "flow_defs"
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()


def first_column(heading):
    section = ARCHITECTURE.partition(f"## {heading}")[2].partition("\n## ")[0]
    return [re.findall(r"`(.+?)`", row) for row in re.findall(r"^\| (`.+?) \|", section, re.MULTILINE)]


@pytest.mark.parametrize("page", ["architecture.md", "extending.md"])
def test_every_module_that_is_named_exists(page):
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / page).read_text())
    assert named and [path for path in named if not ((PACKAGE / path).exists() or (ROOT / path).exists())] == []


def test_the_layers_are_those_that_the_linter_holds_and_are_all_there_is():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
    layers = first_column("Layers")
    assert layers == [layer.split(" | ") for layer in contract["layers"]]
    present = {path.stem for path in PACKAGE.iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()}
    assert {name for layer in layers for name in layer} == present - {"__init__", "__main__"}


def test_every_import_of_a_private_part_of_dagster_is_listed():
    listed = tuple(row[0] for row in first_column("Dagster's private parts"))
    private = re.compile(r"^\s*(from|import) dagster\w*(\.\w+)*\._", re.MULTILINE)
    users = [str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py") if private.search(path.read_text())]
    assert users and [path for path in users if not path.startswith(listed)] == []


def classes():
    for path in PACKAGE.rglob("*.py"):
        yield from (
            node.name.lstrip("_") for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef)
        )


def test_no_class_name_has_two_meanings():
    assert [name for name, count in Counter(classes()).items() if count > 1] == []
