"""Flow Defs inside someone's own Dagster project."""

import json
import os
import subprocess
import sys
from pathlib import Path

import dagster as dg

import flow_defs

REPORT = """
import dagster as dg

@dg.asset(deps=["patient"])
def report():
    return 1
"""


def test_the_function_gives_assets_that_others_can_depend_on_and_that_link_to_their_yaml(box):
    box.target("patient", {"id": "int"}).pipeline("patients", {"id": "int"}, "patient")

    @dg.asset(deps=["patient"])
    def report():
        return 1

    definitions = dg.Definitions.merge(dg.Definitions(assets=[report]), flow_defs.load_definitions(box.root))
    dg.Definitions.validate_loadable(definitions)
    graph = definitions.resolve_asset_graph()
    assert dg.AssetKey(["pipelines", "patients"]) in graph.get_ancestor_asset_keys(report.key)
    for key, file, text in [
        (["patient"], "flow.yaml", "patient:"),
        (["schemas", "patients_schema"], "pipelines/patients.yaml", "schema:"),
        (["pipelines", "patients"], "pipelines/patients.yaml", "outputs:"),
    ]:
        (link,) = graph.get(dg.AssetKey(key)).metadata["dagster/code_references"].code_references
        assert link.file_path == str(box.root / file)
        assert Path(link.file_path).read_text().splitlines()[link.line_number - 1].strip() == text


def test_the_component_is_listed_scaffolded_and_materialized_under_the_default_executor(tmp_path):
    defs = tmp_path / "src/host/defs"
    defs.mkdir(parents=True)
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "host"\n[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "host"\n'
    )
    for package in (defs, defs.parent):
        (package / "__init__.py").touch()
    (defs / "report.py").write_text(REPORT)
    (defs.parent / "definitions.py").write_text(
        "from pathlib import Path\nimport dagster as dg\n\n@dg.definitions\n"
        "def defs():\n    return dg.load_from_defs_folder(path_within_project=Path(__file__).parent)\n"
    )

    def run(program, *arguments):
        command = [Path(sys.executable).with_name(program), *arguments]
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "src"), "DAGSTER_DG_UPDATE_CHECK_ENABLED": "false"}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + (done.stderr if program == "dg" else "")

    assert "flow_defs.component.FlowDefsComponent" in run("dg", "list", "components", "--json")
    run("dg", "scaffold", "defs", "flow_defs.component.FlowDefsComponent", "ingest")
    assert "multiprocess executor" in run("dg", "launch", "--assets", "pipelines/load_patients,report")
    rows = run("flow", "query", "SELECT count(*) AS n FROM patient", "--json", "--project", defs / "ingest")
    assert json.loads(rows) == [{"n": 4}]
