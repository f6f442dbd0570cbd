"""The console's pages, with very many files and error records."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import httpx

from benchmarks.harness import Line, Measure, data, file_project, fresh, timed
from flow_defs import console_app
from flow_defs_tests.server.console.clinic import hosting


def pages(files: int, errors: int) -> Iterator[Line]:
    for what, folder, page in (
        (f"{files:,} files", data(files, 0, files)[0], "files"),
        (f"{errors:,} error records", data(errors, 1)[0], "errors"),
    ):
        root = fresh("flow")
        timed(file_project(root, folder))
        for name, seconds in _times(root, page).items():
            yield f"the console's {name}, with {what}", Measure(seconds), ""


def _times(root: Path, page: str) -> dict[str, float]:
    with (root / "flow.yaml").open("a") as settings:
        settings.write("admins: [me]\n")
    paths = {"pipelines": "/", f"last page of {page}": f"/pipelines/load/{page}?page=999999"}
    with hosting(console_app(root, identify=lambda request: ("me", []), dagster_url="")) as url:
        return {name: statistics.median(_seconds(url + path) for _ in range(3)) for name, path in paths.items()}


def _seconds(url: str) -> float:
    started = time.perf_counter()
    httpx.get(url, timeout=120).raise_for_status()
    return time.perf_counter() - started
