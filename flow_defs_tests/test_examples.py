import os
import re
import shutil
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import yaml

from flow_defs_tests.sandbox import Sandbox
from flow_defs_tests.servers.gnupg import PASSPHRASE

EXAMPLES = Path(__file__).parents[1] / "examples"


def copy_of(example, tmp_path):
    box = Sandbox(tmp_path / example)
    leftovers = shutil.ignore_patterns(".flow", "warehouse", "errors")
    shutil.copytree(EXAMPLES / example, box.root, ignore=leftovers, dirs_exist_ok=True, copy_function=shutil.copy)
    return box


def test_the_eligibility_example_is_the_manuals_recipe(tmp_path):
    box, manual = copy_of("eligibility", tmp_path), (EXAMPLES.parent / "docs/snapshots.md").read_text()
    settings, pipeline, commands, shown = re.findall(r"^```\w+\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)[:4]
    assert yaml.safe_load(settings) == yaml.safe_load((box.root / "flow.yaml").read_text())
    assert yaml.safe_load(pipeline) == yaml.safe_load((box.root / "pipelines/load_members.yaml").read_text())
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", commands], cwd=box.root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.endswith(shown), done.stderr


def test_the_partner_feed_is_the_manuals_recipe(tmp_path, sftp, sender, webhook, monkeypatch):
    box, manual = copy_of("eligibility/over_sftp", tmp_path), (EXAMPLES.parent / "docs/partner-feeds.md").read_text()
    settings, pipeline, commands, template, partner = re.findall(
        r"^```\w+\n(.*?)^```", manual, re.MULTILINE | re.DOTALL
    )[:5]
    assert yaml.safe_load(settings) == yaml.safe_load((box.root / "flow.yaml").read_text())
    assert yaml.safe_load(pipeline) == yaml.safe_load((box.root / "pipelines/load_members.yaml").read_text())
    server = {"HOST": f"127.0.0.1:{sftp.port}", "FOLDER": box.root / "inbox", "HOST_KEY": sftp.host_key()}
    variables = {f"SFTP_{name}": value for name, value in server.items()} | {"SFTP_KEY_FILE": sftp.folder / "client"}
    variables |= {"PGP_KEY_FILE": sender.home / "ours.key", "PGP_PASSPHRASE": PASSPHRASE}
    variables |= {"PAYERS_KEY_FILE": sender.home / "acme.asc", "NOTIFY_URL": webhook.url}
    for name, value in (variables | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}).items():
        monkeypatch.setenv(name, str(value))
    box.put("acme/elig_20260101.csv.pgp", sender.encrypt("member_id,plan\nA1,gold\nTRAILER,1\n"))
    box.put("acme/elig_20260101.csv.pgp.done", "")
    done = subprocess.run(["sh", "-ec", commands], cwd=box.root, capture_output=True, text=True)
    assert (done.returncode, "Late: partner beta" in done.stdout, webhook.titles) == (
        1,
        True,
        ["load_members is late"],
    ), done
    assert (box.ask("query", "SELECT member_id FROM member"), box.listing("inbox")) == ([{"member_id": "A1"}], [])
    box.system("payers", type="files", url="inbox").target("claim", {"claim_id": "string", "served": "date"})
    box.write("templates/claims.yaml", template)
    box.write("pipelines/load_members.yaml", partner)
    box.put("acme/a.csv", "ClaimNo,DOS\nC1,01/02/2026\n")
    assert box.ask("run", "--tag", "claims")[0]["outputs"]["claim"]["written"] == 1


def test_corrections_and_resets_in_the_emr_example(tmp_path):
    box = copy_of("emr", tmp_path)
    box.put("charges/2026-01_corrected.csv", "Encounter;Day;Amount\nE1;09/01/2026;125,00\n", modified=time.time() + 5)
    for assignments in ([], ["reprocess.reset=true"]):
        box.load("load_charges", *assignments)
        assert box.ask("query", "SELECT sum(amount) AS total FROM charge WHERE month = 1") == [{"total": "125.00"}]
    box.load("load_patients")
    box.load("load_patients", "reprocess.reset=true", "files.select=patients/2026-01-05.csv")
    assert box.ask("query", "SELECT zip FROM patient WHERE id = 'P002'") == [{"zip": "01301"}]


def test_the_emr_example(tmp_path):
    box = copy_of("emr", tmp_path)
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
