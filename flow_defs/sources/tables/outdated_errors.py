"""The error record of a row that has left its table is closed: a replay would bring the row back."""

from collections.abc import Sequence

import polars as pl

from flow_defs.ledger.records import LoadId, RulingRecord
from flow_defs.ledger.updates import AddRuling
from flow_defs.records.hidden_columns import SPLIT
from flow_defs.records.split import Split
from flow_defs.records.stored import Blob
from flow_defs.rejects.store import open_errors
from flow_defs.services import Services
from flow_defs.sources.error_records import comparable
from flow_defs.storage.blobs import write_frame
from flow_defs.storage.sql import Sql


def close_errors_of_removed_rows(
    services: Services, sql: Sql, load: LoadId, staged: Blob, splits: Sequence[Split]
) -> list[AddRuling]:
    """One for each of the staged rows that were removed."""
    errors = open_errors(services, sql, load.pipeline)
    if errors is None:
        return []
    records = sql.frame(f"SELECT id, coalesce(original, record) AS text FROM {errors} WHERE committed ORDER BY load")
    records = records.with_columns(comparable(records["text"]))
    rows = sql.parquet(services.staging, [staged.path])
    removed = [records.select("text").clear()]
    indexes = [index for index, split in enumerate(splits) if split.is_removed]
    for frame in sql.frames(f"SELECT COLUMNS(* EXCLUDE {SPLIT})::VARCHAR FROM {rows} WHERE {SPLIT} IN {indexes}"):
        texts = comparable(frame.select(text=pl.struct(pl.all()).struct.json_encode()).to_series())
        removed.append(texts.to_frame().join(records, on="text", how="semi"))
    nth = pl.int_range(pl.len()).over("text").alias("nth")
    outdated = records.with_columns(nth).join(pl.concat(removed).with_columns(nth), on=["text", "nth"], how="semi")
    if outdated.is_empty():
        return []
    blob = write_frame(services.error_store, f"{load.pipeline}/{load.number}-dismissed-", outdated.select("id"))
    return [AddRuling(ruling=RulingRecord(load=load.number, kind="dismissed", blob=blob.path))]
