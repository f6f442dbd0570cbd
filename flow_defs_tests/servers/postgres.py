import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest

from flow_defs_tests.servers.processes import free_port, program, running, wait_until

PASSWORD = "s3cr3t-Pa55"


class Postgres:
    def __init__(self, port):
        self.port = port

    def url(self, database, port=None):
        return f"postgresql://flow:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def accepts(self):
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@pytest.fixture(scope="session")
def postgres():
    folders = os.pathsep.join(sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True))
    initdb = Path(program("initdb", "postgresql", folders))
    # PostgreSQL refuses to run as root.
    user = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, "postgres")
        subprocess.run(
            [initdb, "-D", "data", "-U", "flow", "--pwfile=password", "-A", "password", "-E", "UTF8", "-N"],
            cwd=folder,
            check=True,
            capture_output=True,
            **user,
        )
        server = Postgres(free_port())
        command = [initdb.with_name("postgres"), "-D", "data", "-p", server.port, "-h", "127.0.0.1", "-k", "", "-F"]
        command += ["-c", "wal_level=logical"]
        with running(command, server.port, stop_with=signal.SIGQUIT, cwd=folder, **user):
            wait_until(server.accepts, "PostgreSQL to start")
            yield server


@pytest.fixture
def database_url(postgres):
    return postgres.new_database()
