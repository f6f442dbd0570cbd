"""The manual's examples work."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from flow_defs.spec.document import parse_document
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.settings import Settings
from flow_defs.spec.validation import validate

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
VARIABLES = {"LEDGER_URL": "postgresql://db/ledger", "EVENTHUB_CONNECTION_STRING": "Endpoint=sb://hub.example.com/"}
VARIABLES["SFTP_HOST_KEY"] = f"SHA256:{'x' * 43}"
SOME_PIPELINE = {"name": "p", "source": {"table": "t"}, "outputs": [{"target": "t"}]}


def test_the_tutorial_from_top_to_bottom(tmp_path):
    text, folder, shown, end = (ROOT / "docs/tutorial.md").read_text(), tmp_path, "", 0
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for block in BLOCK.finditer(text):
        prose, end = text[end : block.start()], block.end()
        if block[1] == "text":
            assert block[2] == shown
        elif block[1] == "sh":
            for command in block[2].splitlines():
                done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
                assert done.returncode == command.endswith("# fails"), (command, done.stderr)
                folder, shown = folder / command[3:] if command.startswith("cd ") else folder, done.stdout
        else:
            file = folder / re.search(r"(?:Save this as|Add this to the end of) `(.+?)`", prose)[1]
            file.parent.mkdir(exist_ok=True)
            with file.open("a") as saved:
                saved.write(block[2])
    assert "3 rows" in shown


@pytest.mark.parametrize("page", [page for page in PAGES if page.stem != "tutorial"], ids=lambda page: page.name)
def test_yaml_examples_fit_the_models_and_links_lead_somewhere(page):
    for language, text in BLOCK.findall(page.read_text()):
        if language == "yaml" and not re.match(r"# (dagster|defs/|examples/)", text):
            document, _ = parse_document(
                re.sub(r"\$\{(\w+)\}", lambda name: VARIABLES.get(name[1], "x"), text), page.name
            )
            settings = {key: value for key, value in document.data.items() if key in Settings.model_fields}
            pipeline = {key: value for key, value in document.data.items() if key in Pipeline.model_fields}
            systems = {key: value for key, value in document.data.items() if key not in settings | pipeline}
            if "extends" in pipeline:
                continue  # test_examples.py has it, with its template.
            assert validate(Settings, {"systems": systems} | settings, document)[1] == []
            assert validate(Pipeline, SOME_PIPELINE | pipeline, document)[1] == []
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link


def test_the_recipe_for_pytest(tmp_path):
    programs = Path(sys.executable).parent
    subprocess.run([programs / "flow", "init", tmp_path / "etl"], check=True)
    [(_, recipe)] = BLOCK.findall((ROOT / "docs/testing.md").read_text())
    (tmp_path / "etl/test_patients.py").write_text(recipe)
    command = [programs / "pytest", "--basetemp", tmp_path / "runs"]
    environment = os.environ | {"PYTEST_ADDOPTS": ""}
    done = subprocess.run(command, cwd=tmp_path / "etl", env=environment, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout


def test_the_example_of_a_recovery(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    (_, commands), *_ = BLOCK.findall((ROOT / "docs/recovery.md").read_text())
    for command in ["flow init .", *commands.splitlines()]:
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == ("# fails" in command), (command, done.stderr)
    assert re.search(r"\b[1-9]\d* rows", done.stdout)
