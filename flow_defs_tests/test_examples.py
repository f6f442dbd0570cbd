import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

from flow_defs_tests.sandbox import Sandbox

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_emr_example(tmp_path):
    box = Sandbox(tmp_path / "emr")
    leftovers = shutil.ignore_patterns(".flow", "warehouse", "errors")
    shutil.copytree(EXAMPLES / "emr", box.root, ignore=leftovers, dirs_exist_ok=True, copy_function=shutil.copy)
    for name in ("load_patients", "load_encounters", "load_charges", "sum_revenue"):
        box.load(name)
    assert box.ask("query", "SELECT zip, phone FROM patient WHERE id = 'P002'") == [
        {"zip": "01301", "phone": "4135550102"}
    ]
    joined = (
        "SELECT count(*) AS n FROM treated_by t JOIN encounter e ON e.id = t.encounter_id WHERE patient_id = 'P002'"
    )
    assert box.ask("query", joined) == [{"n": 2}]
    assert [Decimal(row["total"]) for row in box.ask("query", "FROM monthly_revenue ORDER BY month")] == [
        Decimal("1325.5"),
        60,
    ]
    assert box.delta("charge").metadata().partition_columns == ["year", "month"]
    assert [error["field"] for error in box.errors("load_patients")] == ["BIRTHDATE"]


def test_the_orders_example_needs_no_broker():
    shown = subprocess.run(
        [sys.executable, EXAMPLES / "orders/try_it.py"], capture_output=True, text=True, check=True
    ).stdout
    assert "shipped" in shown and "2 rows" in shown and "1 open error record" in shown
