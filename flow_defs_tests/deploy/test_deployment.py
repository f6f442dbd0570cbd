"""deploy/ without its containers: the same files, commands and variables, on servers that run here."""

import os
import re
import shutil
import sys
from pathlib import Path

import dagster as dg
import psycopg
import yaml

from flow_defs_tests.sandbox import Sandbox
from flow_defs_tests.server.access.deployment import serving
from flow_defs_tests.servers.processes import free_port, program, running, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())


def test_the_example_environment_has_what_compose_needs():
    needed = set(re.findall(r"\$\{(\w+):\?", (DEPLOY / "compose.yaml").read_text()))
    assert needed <= set(re.findall(r"^(\w+)=", (DEPLOY / "env.example").read_text(), re.MULTILINE))


def test_the_proxy_asks_only_for_standard_scopes_unless_told_otherwise():
    assert COMPOSE["services"]["proxy"]["environment"]["OAUTH2_PROXY_SCOPE"] == "${OIDC_SCOPE:-openid email profile}"
    assert "# OIDC_SCOPE=" in (DEPLOY / "env.example").read_text()


def test_a_sensor_loads_a_file_through_celery_with_all_state_on_postgres_and_s3(
    tmp_path, postgres, bucket, monkeypatch
):
    box = Sandbox(tmp_path / "project", **yaml.safe_load((DEPLOY / "flow.yaml").read_text()))
    box.target("patient", {"id": "int"})
    source = {"system": "emr"}
    box.pipeline(
        "patients", {"id": "int"}, "patient", source=source, watch=True, runtime={"files": {"settle_seconds": 0}}
    )
    bucket.put("inbox/patients/first.csv", b"id\n1\n2\n")
    redis_port, ledger = free_port(), postgres.new_database()
    environment = {
        "DAGSTER_POSTGRES_URL": postgres.new_database().replace("postgresql:", "postgresql+psycopg2:"),
        "FLOW_LEDGER_URL": ledger,
        "CELERY_BROKER_URL": f"redis://127.0.0.1:{redis_port}/0",
        "CELERY_RESULT_BACKEND": f"redis://127.0.0.1:{redis_port}/1",
        "FLOW_BUCKET": bucket.name,
        "AWS_ENDPOINT_URL": bucket.endpoint,
    }
    assert set(environment) <= set(COMPOSE["x-environment"])
    (home := tmp_path / "dagster").mkdir()
    shutil.copy(DEPLOY / "dagster.yaml", home)
    for name, value in (environment | {"DAGSTER_HOME": str(home), "FLOW_PROJECT": str(box.root)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    redis = [program("redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", redis_port, "--save", ""]
    with (
        running(redis, redis_port),
        running(COMPOSE["services"]["worker"]["command"], log=tmp_path / "worker.log", cwd=box.root),
        serving(box),
        dg.DagsterInstance.get() as instance,
    ):
        (run,) = wait_until(lambda: [r for r in instance.get_runs() if r.is_finished], "the run", seconds=240, every=1)
        assert run.is_success, [entry.user_message or entry.message for entry in instance.all_logs(run.run_id)]
        assert run.tags["dagster/sensor_name"] == "patients_sync"
        assert type(instance.run_storage).__name__ == "PostgresRunStorage"
    assert box.ask("query", "SELECT id FROM patient ORDER BY id") == [{"id": 1}, {"id": 2}]
    with psycopg.connect(ledger) as connection:
        assert connection.execute("SELECT count(*) FROM pg_stat_user_tables").fetchone()[0]
    assert bucket.keys("logs/") and not list(box.root.rglob("*.sqlite*"))
