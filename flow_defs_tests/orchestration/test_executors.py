"""One load over several processes and machines."""

import os
import signal
import sys
from contextlib import ExitStack

import pytest
import yaml

from flow_defs_tests.sandbox import FLOW, Sandbox
from flow_defs_tests.servers.processes import free_port, program, running, wait_until

ID = {"id": "int"}
# Notes which process has the chunk, and holds up one that is marked until the test has ended it.
STEP = """
import os, pathlib, time
def note(frame):
    notes = pathlib.Path(os.environ["NOTES"])
    (notes / f"{os.getpgid(0)}-{os.getpid()}").touch()
    if (frame.id == 70).any() and not (notes / "victim").exists():
        (notes / "victim").write_text(f"{os.getpgid(0)} {os.getpid()}")
        time.sleep(300)
    return frame
"""


def define(box):
    box.write("steps.py", STEP)
    runtime = {"errors": {"mode": "forgiving"}, "chunking": {"records": 10}, "batch": {"max_runners": 2}}
    box.target("t", ID).pipeline("p", ID, "t", steps=[{"python": "steps.py:note", "scope": "chunk"}], runtime=runtime)


def content(numbers):
    return "id\nbad\n" + "".join(f"{number}\n" for number in numbers)


def victim(notes):
    wait_until(lambda: (notes / "victim").exists() and (notes / "victim").read_text(), "a runner to get half-way", 180)
    return map(int, (notes / "victim").read_text().split())


@pytest.fixture
def notes(tmp_path, monkeypatch):
    (tmp_path / "notes").mkdir()
    monkeypatch.setenv("NOTES", str(tmp_path / "notes"))
    return tmp_path / "notes"


def test_multiprocess_shares_one_file_and_survives_a_lost_runner(box, notes):
    define(box.configure(execution={"executor": "multiprocess", "unit_megabytes": 0.0001}))
    box.put("p/a.csv", content(range(100)))
    with running([FLOW, "run", "p"], log=box.root / "log", cwd=box.root) as run:
        os.kill(list(victim(notes))[1], signal.SIGKILL)
        assert run.wait(180) == 0, (box.root / "log").read_text()
    assert (box.column("t", "id"), len(box.errors("p"))) == (list(range(100)), 1)
    assert "DEBUG" not in (box.root / "log").read_text()
    assert len(list(notes.glob("*-*"))) == (3 if os.cpu_count() > 1 else 2)


def test_two_celery_workers_with_no_shared_folder_and_one_killed(tmp_path, notes, bucket, postgres):
    port, instance_url = free_port(), postgres.new_database().replace("postgresql:", "postgresql+psycopg2:")
    broker = f"redis://127.0.0.1:{port}/0"
    first = Sandbox(tmp_path / "launcher", state=postgres.new_database(), lease_seconds=4).on_s3(bucket)
    first.system("inbox", type="files", url=f"{bucket.url}/inbox", endpoint_url=bucket.endpoint)
    first.configure(
        execution={"executor": "celery", "config": {"broker": broker, "backend": broker}, "unit_megabytes": 0.0001}
    )
    machines = [first, *(Sandbox(tmp_path / name, **first.settings) for name in ("worker_a", "worker_b"))]
    for machine in machines:
        define(machine)
        machine.write(
            "dagster.yaml",
            yaml.safe_dump({"storage": {"postgres": {"postgres_url": instance_url}}, "telemetry": {"enabled": False}}),
        )
    bucket.put("inbox/p/a.csv", content(range(50)))
    bucket.put("inbox/p/b.csv", content(range(50, 100)))

    with ExitStack() as stack:
        stack.enter_context(
            running(
                [program("redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""], port
            )
        )
        for worker in machines[1:]:
            command = [
                sys.executable,
                "-m",
                "celery",
                "-A",
                "dagster_celery.app",
                "-b",
                broker,
                "--result-backend",
                broker,
                "worker",
            ]
            command += ["-Q", "dagster", "-n", worker.root.name, "-c", 1, "--loglevel", "INFO"]
            environment = os.environ | {"FLOW_PROJECT": str(worker.root)}
            stack.enter_context(
                running(command, log=worker.root / "log", cwd=worker.root, env=environment, stop_with=signal.SIGKILL)
            )
        for worker in machines[1:]:
            wait_until(lambda: " ready." in (worker.root / "log").read_text(), "a worker to start", 120)  # noqa: B023
        run = stack.enter_context(running([FLOW, "run", "p"], log=first.root / "log", cwd=first.root))
        os.killpg(next(victim(notes)), signal.SIGKILL)
        assert run.wait(240) == 0, (first.root / "log").read_text()

    assert (first.column("t", "id"), len(first.errors("p"))) == (list(range(100)), 2)
    assert len({note.name.partition("-")[0] for note in notes.glob("*-*")}) == 2
