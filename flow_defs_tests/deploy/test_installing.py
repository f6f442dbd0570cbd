"""The wheel, away from the checkout. It borrows this environment's dependencies, which keeps it quick."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

CHECKOUT = Path(__file__).parents[2]


def test_init_and_run_work_from_the_wheel(tmp_path):
    (wheel,) = WheelBuilder(str(CHECKOUT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    # -S leaves out the .pth file by which an editable install points at the checkout.
    paths = os.pathsep.join([str(tmp_path / "installed"), sysconfig.get_path("purelib")])

    def flow(*arguments):
        command = [sys.executable, "-S", "-c", "from flow_defs.cli.main import main; main()", *arguments, "--json"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}))

    assert ".gitignore" in flow("init", "project")["files"]
    assert flow("run", "load_patients", "--project", "project")["status"] == "succeeded"


def test_importing_the_package_stays_light():
    script = "import sys, flow_defs; print(*sys.modules); import flow_defs.cli.main; print(*sys.modules)"
    package, command = (
        set(line.split()) for line in subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    )
    assert "pydantic" not in package
    assert not command & {"dagster", "duckdb", "pandas", "polars", "pyarrow", "sqlalchemy", "starlette", "requests"}
