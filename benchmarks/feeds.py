"""A partner's file over SFTP, encrypted, and at fixed widths."""

import json
import subprocess
import sys
from pathlib import Path

import yaml

from benchmarks.harness import COLUMNS, Command, fresh, project

WIDTHS = dict(zip(COLUMNS, (9, 11, 9, 10, 10, 1, 5, 8, 5, 20), strict=True))
_TO_FIXED = """
import json, sys, polars as pl
widths = json.loads(sys.argv[3])
padded = [pl.col(name).str.pad_end(width) for name, width in widths.items()]
padded[0], padded[7] = (pl.col(name).str.pad_start(widths[name]) for name in ("id", "balance"))
lines = pl.scan_csv(sys.argv[1], infer_schema=False).select(pl.concat_str(padded))
lines.sink_csv(sys.argv[2], include_header=False, quote_style="never")
"""


def fixed_width_copy(folder: Path) -> Path:
    """In another process: a child's peak memory would count this one's."""
    copy = fresh("fixed")
    subprocess.run(
        [sys.executable, "-c", _TO_FIXED, folder / "patients.csv", copy / "a.dat", json.dumps(WIDTHS)], check=True
    )
    return copy


def fixed_width_project(folder: Path) -> Command:
    schema, first = {}, 1
    for name, width in WIDTHS.items():
        schema[name], first = {"type": COLUMNS[name], "at": [first, first + width - 1]}, first + width
    command = feed_project({"type": "files", "url": str(folder)}, schema=schema)
    file = Path(command[-1], "pipelines/load.yaml")
    pipeline = yaml.safe_load(file.read_text())
    pipeline["runtime"]["serialization"] = {"format": "fixed"}
    file.write_text(yaml.safe_dump(pipeline, sort_keys=False))
    return command


def feed_project(system: dict, **source: dict) -> Command:
    return project(fresh("flow"), system, {"path": "*", **source}, {"kind": "dataset"})


def openssh_download(server, file: Path) -> Command:
    known_hosts = server.folder / "known_hosts"
    known_hosts.write_text(f"[127.0.0.1]:{server.port} {server.host_key()}\n")
    login = [
        "-F",
        "none",
        "-P",
        str(server.port),
        "-i",
        server.folder / "client",
        "-o",
        f"UserKnownHostsFile={known_hosts}",
    ]
    return ["sftp", "-q", *login, f"feeds@127.0.0.1:{file}", fresh("peer")]
