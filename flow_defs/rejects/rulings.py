"""What operators have said of error records: the corrections that they replayed, and what they dismissed."""

from typing import Any

import polars as pl

from flow_defs.services import Services
from flow_defs.storage.sql import Sql

_SCHEMA = {
    "source": pl.String,
    "partition": pl.Int64,
    **dict.fromkeys(("place", "part_load", "made_in"), pl.Int64),
    **dict.fromkeys(("as_read", "correction", "reading", "resume"), pl.String),
}


def kept_corrections(services: Services, sql: Sql, pipeline: str) -> str | None:
    """A table of each record's last `correction`, with its source, partition, line (`place`) and text `as_read`.

    A name may be used again, so `part_load` is the load that brought the record, and `made_in` that of the replay.
    """
    rulings = services.ledger.errors.rulings(pipeline, "corrected")
    if not rulings:
        return None
    stored = sql.parquet(services.error_store, [ruling.blob for ruling in rulings])
    by_place: dict[tuple[object, ...], dict[tuple[int, str], tuple[Any, ...]]] = {}
    for source, partition, line, load, made_in, as_read, *corrected in sql.rows(
        f"SELECT {', '.join(_SCHEMA)} FROM {stored} ORDER BY made_in, part_load"
    ):
        forms = by_place.setdefault((source, partition, line), {})
        # A correction that was still bad is the text that the next one corrects.
        earlier = [text for (_, text), (_, correction, *_) in forms.items() if correction == as_read]
        for text in (*earlier, as_read):
            forms[load, text] = (made_in, *corrected)
    rows = [
        (*place, load, made_in, as_read, *corrected)
        for place, forms in by_place.items()
        for (load, as_read), (made_in, *corrected) in forms.items()
    ]
    return sql.table(f"FROM {sql.register(pl.DataFrame(rows, _SCHEMA, orient='row'))} WHERE as_read <> correction")


def applicable(first_load: str, last_load: str, record: str) -> tuple[str, str]:
    """SQL for a record that came between these loads: which corrections `k` apply to it, and how to keep the best.

    Those are its own, and else those that were made before it came. A reload then gives the rows that there were.
    """
    is_own = f"k.part_load BETWEEN {first_load} AND {last_load}"
    best = f"QUALIFY row_number() OVER (PARTITION BY {record} ORDER BY {is_own} DESC, made_in DESC, k.part_load DESC)"
    return f"({is_own} OR made_in < {last_load})", f"{best} = 1"


def dismissed_ids(services: Services, sql: Sql, pipeline: str) -> str | None:
    rulings = services.ledger.errors.rulings(pipeline, "dismissed")
    return sql.parquet(services.error_store, [ruling.blob for ruling in rulings]) if rulings else None
