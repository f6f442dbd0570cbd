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
CONSOLE = """
import asyncio, httpx, flow_defs
with open("project/flow.yaml", "a") as settings:
    settings.write("\\nadmins: [me]\\n")
app = flow_defs.console_app("project", identify=lambda request: ("me", []), dagster_url="http://127.0.0.1:1")
client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
for path in ("/", "/static/console.css"):
    print(asyncio.run(client.get(path)).raise_for_status().text)
"""


def test_init_run_and_the_console_work_from_the_wheel(tmp_path):
    (wheel,) = WheelBuilder(str(CHECKOUT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    # -S leaves out the .pth file by which an editable install points at the checkout.
    paths = os.pathsep.join([str(tmp_path / "installed"), sysconfig.get_path("purelib")])

    def flow(*arguments):
        command = [sys.executable, "-S", "-c", "from flow_defs.cli.main import main; main()", *arguments, "--json"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}))

    assert ".gitignore" in flow("init", "project")["files"]
    assert flow("run", "load_patients", "--project", "project")["status"] == "succeeded"
    environment = os.environ | {"PYTHONPATH": paths}
    pages = subprocess.check_output([sys.executable, "-S", "-c", CONSOLE], cwd=tmp_path, env=environment, text=True)
    assert "load_patients" in pages and ".calendar" in pages


def test_importing_the_package_stays_light():
    script = "import sys, flow_defs; print(*sys.modules); import flow_defs.cli.main; print(*sys.modules)"
    package, command = (
        set(line.split()) for line in subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    )
    assert "pydantic" not in package
    assert not command & {"dagster", "duckdb", "pandas", "polars", "pyarrow", "sqlalchemy", "starlette", "requests"}
