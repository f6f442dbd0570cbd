"""A real S3 server: one Ceph monitor, one disk in memory, and the gateway."""

import os
import signal
import subprocess
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from flow_defs_tests.servers.processes import free_port, program, running


def _settings(folder, cluster, monitor, port):
    return {
        "fsid": cluster,
        "mon_host": monitor,
        "public_addr": "127.0.0.1",
        "cluster_addr": "127.0.0.1",
        "ms_bind_msgr1": "false",
        **{f"auth_{side}_required": "none" for side in ("cluster", "service", "client")},
        # The gateway otherwise insists on encryption, which needs the logins that are switched off here.
        "ms_mon_client_mode": "crc",
        "osd_objectstore": "memstore",
        "memstore_device_bytes": 4 << 30,
        "osd_crush_chooseleaf_type": 0,
        "osd_pool_default_size": 1,
        "osd_pool_default_pg_num": 1,
        "osd_pool_default_pgp_num": 1,
        "mon_data_avail_crit": 1,
        "mon_data": folder / "mon",
        "osd_data": folder / "osd",
        "run_dir": folder,
        "log_file": "",
        "mon_cluster_log_file": folder / "cluster.log",
        "rgw_frontends": f"beast endpoint=127.0.0.1:{port} tcp_nodelay=1",
        "rgw_thread_pool_size": 32,
    }


@pytest.fixture(scope="session")
def ceph():
    """Its endpoint."""
    for name in ("ceph-mon", "ceph-osd", "radosgw"):
        program(name, name)
    cluster, disk, monitor, port = uuid.uuid4(), uuid.uuid4(), f"v2:127.0.0.1:{free_port()}", free_port()
    with tempfile.TemporaryDirectory() as name, ExitStack() as servers:
        folder = Path(name)
        (folder / "osd").mkdir()
        lines = (f"{key} = {value}\n" for key, value in _settings(folder, cluster, monitor, port).items())
        (folder / "ceph.conf").write_text("[global]\n" + "".join(lines))
        # The ceph command is a script for the system's Python.
        options = {"cwd": folder, "env": {"CEPH_CONF": str(folder / "ceph.conf"), "PATH": os.defpath}}

        def do(command):
            subprocess.run(command.split(), check=True, capture_output=True, timeout=180, **options)

        def serve(command, port=None):
            servers.enter_context(running(command.split(), port, stop_with=signal.SIGKILL, **options))

        do(f"monmaptool --create --fsid {cluster} --addv a [{monitor}] map")
        do("ceph-mon -i a --mkfs --monmap map")
        serve("ceph-mon -i a -f")
        do(f"ceph osd new {disk}")
        do(f"ceph-osd -i 0 --mkfs --osd-uuid {disk}")
        serve("ceph-osd -i 0 -f")
        keys = f"--access-key {os.environ['AWS_ACCESS_KEY_ID']} --secret {os.environ['AWS_SECRET_ACCESS_KEY']}"
        do(f"radosgw-admin user create --uid flow --display-name flow --max-buckets 0 {keys}")
        serve("radosgw -n client.rgw -f", port)
        yield f"http://127.0.0.1:{port}"
