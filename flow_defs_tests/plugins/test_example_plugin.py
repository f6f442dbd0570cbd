"""examples/plugin, built and installed as any package is."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import validate
from ruamel.yaml import YAML

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/plugin"
BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    install = ["pip", "install", "--offline", "--no-deps", "--no-build-isolation", "--no-cache", "--target", site]
    subprocess.run([BIN / "uv", *install, "--python", sys.executable, EXAMPLE], check=True, capture_output=True)
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    # An inner pytest that took the outer one's --basetemp would empty it.
    return os.environ | {"PYTHONPATH": paths, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "PYTEST_ADDOPTS": ""}


@pytest.mark.parametrize("suite", ["test_sqlite.py", "test_ltsv.py"])
def test_it_passes_the_shipped_suites(environment, tmp_path, suite):
    shutil.copy(EXAMPLE / "tests" / suite, tmp_path)
    done = subprocess.run([BIN / "pytest", "-q", suite], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout


def test_the_commands_of_the_manual_work(environment, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "examples/plugin", ignore=shutil.ignore_patterns(".flow", "warehouse", "*.db"))
    commands = re.search(r"```sh\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[1]
    script = "\n".join(line for line in commands.splitlines() if not line.startswith(("pip ", "pytest ")))
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "19.90" in done.stdout and "/cart" in done.stdout, done.stderr


def test_editors_are_told_of_its_keys(environment, tmp_path):
    project = shutil.copytree(EXAMPLE / "project", tmp_path / "project")
    subprocess.run(["flow", "schema"], cwd=project, env=environment, check=True, capture_output=True)
    pipelines = sorted(project.glob("pipelines/*.yaml"))
    assert pipelines
    for file, kind in [(project / "flow.yaml", "flow"), *((pipeline, "pipeline") for pipeline in pipelines)]:
        [schema] = project.glob(f".schemas/{kind}*.json")
        validate(YAML(typ="safe").load(file), json.loads(schema.read_text()))


def test_the_code_in_the_manual_is_the_examples():
    files = [*EXAMPLE.glob("*/*.py"), EXAMPLE / "pyproject.toml", *EXAMPLE.glob("project/pipelines/*")]
    lines = {line.strip() for file in files for line in file.read_text().splitlines()} | {"..."}
    blocks = re.findall(
        r"```(?:python|toml|yaml)\n# examples/.*?\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL
    )
    assert blocks and [line for block in blocks for line in block.splitlines() if line.strip() not in lines] == []
