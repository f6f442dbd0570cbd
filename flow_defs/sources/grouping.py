"""Gathers the chunks of small files into larger ones, so that many small files cost about as much as one large one."""

import hashlib
from collections.abc import Iterable
from functools import partial

from flow_defs.formats.options import ReadOptions
from flow_defs.formats.reading import parse_chunks
from flow_defs.records.batch import FileChunk
from flow_defs.records.raw_batch import Chunk, Chunks, RawBatch
from flow_defs.sources.run import Run
from flow_defs.spec.pipeline import Pipeline
from flow_defs.usercode.runner import UserCode


def read_options(run: Run, code: UserCode) -> ReadOptions:
    reader = run.runtime.serialization.reader
    user_reader = partial(code.read, reader) if reader else None
    return ReadOptions(run.fields, run.runtime, user_reader, run.pipeline.source.complete, run.pipeline.source.envelope)


def keeps_splits_apart(pipeline: Pipeline) -> bool:
    """A step may return rows that cannot be traced; then only the chunk that it was given tells their split."""
    sees_each_delivery = pipeline.has_whole_load_step and pipeline.source.delivery is not None
    return sees_each_delivery or any(step.python and not step.sees_whole_load for step in pipeline.steps)


def grouped(run: Run, chunks: Iterable[tuple[str, FileChunk]], options: ReadOptions) -> Chunks:
    """Each FileChunk comes with a name for exactly that input."""
    most_records, most_bytes = run.runtime.chunking.limits
    alone = keeps_splits_apart(run.pipeline) or not run.runtime.chunking.enabled
    group: list[tuple[str, FileChunk]] = []
    records = size = 0
    for name, chunk in chunks:
        fits = records + chunk.records <= most_records and size + chunk.size <= most_bytes
        if group and not (fits and chunk.layout == group[0][1].layout):
            yield _as_one(group, options)
            group, records, size = [], 0, 0
        group.append((name, chunk))
        records += chunk.records
        size += chunk.size
        if alone or records >= most_records or size > most_bytes * 0.9:
            yield _as_one(group, options)
            group, records, size = [], 0, 0
    if group:
        yield _as_one(group, options)


def _as_one(group: list[tuple[str, FileChunk]], options: ReadOptions) -> Chunk:
    chunks = [chunk for _, chunk in group]
    key = hashlib.sha256("\0".join(name for name, _ in group).encode()).hexdigest()
    return Chunk(key, sum(chunk.records for chunk in chunks), lambda: [RawBatch(parse_chunks(chunks, options))])
