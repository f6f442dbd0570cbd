import os
import tempfile
from pathlib import Path

import pytest

from flow_defs_tests.servers.postgres import PASSWORD
from flow_defs_tests.servers.processes import free_port, program, running


@pytest.fixture
def pooled_url(postgres, database_url):
    """A database behind PgBouncer, which gives each transaction the next server and keeps no prepared statement."""
    pgbouncer, port = program("pgbouncer", "pgbouncer"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text(f'"flow" "{PASSWORD}"\n')
        Path(folder, "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_file = users\n"
            "pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3\n"
            "server_reset_query_always = 1\n"
        )
        user = {"user": "postgres"} if os.geteuid() == 0 else {}
        with running([pgbouncer, "pool.ini"], port, cwd=folder, **user):
            yield postgres.url(database_url.rpartition("/")[2], port)
