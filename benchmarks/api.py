"""`flow api` with one sender and with many. Each waits for its answer before it sends again."""

import asyncio
import itertools
import os
import time
from collections.abc import Iterator

import aiohttp

from benchmarks.harness import BIN, WORK, Line, Measure, expect_rows, fresh, project
from flow_defs_tests.servers.processes import free_port, running

_COLUMNS = {"id": "int", "name": "string", "amount": "decimal(12,2)"}
_TOKEN, _SECONDS, _MANY = "for-benchmarks", 8, 60
_numbers = itertools.count()


async def _seconds_for_a_request(url: str, senders: int, seconds: float) -> float:
    async def send(session: aiohttp.ClientSession) -> int:
        sent = 0
        while time.perf_counter() < started + seconds:
            number, sent = next(_numbers), sent + 1
            record, key = {"id": number, "name": "Ana", "amount": "1.50"}, {"Idempotency-Key": str(number)}
            async with session.post(url, json=record, headers=key) as answer:
                await answer.read()
        return sent

    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {_TOKEN}"}, raise_for_status=True) as session:
        started = time.perf_counter()
        counts = await asyncio.gather(*(send(session) for _ in range(senders)))
    return (time.perf_counter() - started) / sum(counts)


def _seconds_for_a_bare_append(appends: int) -> float:
    import pyarrow as pa
    from deltalake import write_deltalake

    folder, row = fresh("peer"), pa.table({"id": [1], "name": ["Ana"], "amount": [1.5]})
    write_deltalake(folder, row)
    started = time.perf_counter()
    for _ in range(appends):
        write_deltalake(folder, row, mode="append")
    return (time.perf_counter() - started) / appends


def requests() -> Iterator[Line]:
    root, port = fresh("flow"), free_port()
    project(root, {"type": "files", "url": "inbox"}, {"system": None, "http": True}, {"kind": "dataset"}, _COLUMNS)
    url, environment = f"http://127.0.0.1:{port}/pipelines/load", os.environ | {"FLOW_API_TOKEN": _TOKEN}
    with running([BIN / "flow", "api", "--port", port], port, WORK / "last.log", cwd=root, env=environment):
        asyncio.run(_seconds_for_a_request(url, 1, 2))
        one, many = (asyncio.run(_seconds_for_a_request(url, senders, _SECONDS)) for senders in (1, _MANY))
    expect_rows(root / "warehouse/patient", next(_numbers))
    bare = _seconds_for_a_bare_append(round(_SECONDS / one))
    yield "1,000 bare deltalake appends of one row", Measure(bare * 1000), ""
    yield "1,000 requests to flow api, from one sender", Measure(one * 1000), f"{one / bare:.1f} times the appends"
    yield f"… from {_MANY} senders", Measure(many * 1000), f"{one / many:.0f} times as fast"
