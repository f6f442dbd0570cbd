"""What operators have said of error records: the corrections that they replayed, and what they dismissed."""

import polars as pl

from flow_defs.services import Services
from flow_defs.storage.sql import Sql

_SCHEMA = {
    "source": pl.String,
    "partition": pl.Int64,
    "place": pl.Int64,
    **dict.fromkeys(("as_read", "correction", "reading", "resume"), pl.String),
}


def kept_corrections(services: Services, sql: Sql, pipeline: str) -> str | None:
    """A table of each record's last `correction`, with its source, partition, line (`place`) and text `as_read`."""
    rulings = services.ledger.errors.rulings(pipeline, "corrected")
    if not rulings:
        return None
    stored = sql.parquet(services.error_store, [ruling.blob for ruling in rulings])
    by_place: dict[tuple[object, ...], dict[str, tuple[str, ...]]] = {}
    for source, partition, line, as_read, *corrected in sql.rows(
        f"SELECT {', '.join(_SCHEMA)} FROM {stored} ORDER BY file_index"
    ):
        forms = by_place.setdefault((source, partition, line), {})
        # A correction that was still bad is the text that the next one corrects.
        for earlier in [text for text, (correction, *_) in forms.items() if correction == as_read]:
            forms[earlier] = tuple(corrected)
        forms[as_read] = tuple(corrected)
    rows = [(*place, as_read, *corrected) for place, forms in by_place.items() for as_read, corrected in forms.items()]
    return sql.table(f"FROM {sql.register(pl.DataFrame(rows, _SCHEMA, orient='row'))} WHERE as_read <> correction")


def dismissed_ids(services: Services, sql: Sql, pipeline: str) -> str | None:
    rulings = services.ledger.errors.rulings(pipeline, "dismissed")
    return sql.parquet(services.error_store, [ruling.blob for ruling in rulings]) if rulings else None
