"""A file that has grown since it was loaded, such as a log: only its new lines are new records."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import BinaryIO, cast

import polars as pl

from flow_defs.formats.text import Utf8Lines, count_lines
from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery
from flow_defs.records.batch import FileFault
from flow_defs.records.hidden_columns import LINE, SPLIT
from flow_defs.records.raw_batch import Chunk, Chunks, RawBatch
from flow_defs.records.split import Split
from flow_defs.sources.files.hashing import HashedStream, Prefix
from flow_defs.sources.run import Run
from flow_defs.storage.store import Store


def takes_growth(run: Run) -> bool:
    """Whether the new lines can be loaded by themselves."""
    pipeline, targets = run.pipeline, run.services.settings.targets
    modes = {output.write_mode(targets[output.target]).name for output in pipeline.outputs if not output.explode}
    is_read_as_a_whole = (
        pipeline.source.complete.patterns or run.runtime.serialization.reader or run.runtime.content.member
    )
    # A sum of the new lines alone would replace that of the file.
    is_combined = pipeline.has_whole_load_step and not run.appends
    return modes <= {"append", "upsert"} and not (pipeline.overwrites or is_read_as_a_whole or is_combined)


def first_new_line(store: Store, file: FileRecord, loaded: Delivery, encoding: str) -> int | None:
    """None unless the file begins with the loaded bytes, and those end at a line end."""
    if file.size <= loaded.size:
        return None
    with store.open(file.path, file.version) as stream:
        start = HashedStream(cast(BinaryIO, Prefix(stream, loaded.size)), file.path)
        lines = Utf8Lines(iter(partial(start.read, 1 << 20), b""), encoding)
        try:
            count = sum(map(count_lines, lines))
        except FileFault:
            return None
        # Some writers put the line end before each new line. In UTF-16 a zero byte may come first.
        is_whole = not lines.ends_mid_line or stream.read(4).lstrip(b"\0")[:1] in (b"\r", b"\n")
        return count + 1 if is_whole and start.finish() == loaded.digest else None


def parts_of_last_version(deliveries: Sequence[Delivery]) -> list[Delivery]:
    """Of one path's deliveries: the last that was read from its top, and those that it has grown by since."""
    starts = [index for index, delivery in enumerate(deliveries) if delivery.placement.first_line == 1]
    return list(deliveries[max(starts, default=0) :])


def only_new_lines(chunks: Chunks, splits: Sequence[Split]) -> Chunks:
    first_lines = pl.Series([split.placement.first_line for split in splits])
    is_new = pl.col(LINE) >= pl.lit(first_lines).gather(pl.col(SPLIT))

    def parse(chunk: Chunk) -> list[RawBatch]:
        return [replace(raw, batch=raw.batch.only(is_new)) for raw in chunk.parse()]

    for chunk in chunks:
        yield replace(chunk, parse=partial(parse, chunk))
