"""`upkeep.closed_errors_days`: removes the error records that were replayed or dismissed long enough ago."""

from flow_defs.ledger.errors import ErrorBlob
from flow_defs.ledger.records import LoadId
from flow_defs.rejects.store import open_errors
from flow_defs.services import Services
from flow_defs.sources.opening import source_of
from flow_defs.storage.blobs import write_query
from flow_defs.storage.sql import Sql, literal

_WITHOUT_VALUES = "NULL::VARCHAR AS record, NULL::VARCHAR AS original, NULL::VARCHAR AS resume"


def remove_closed_errors(services: Services, holder: LoadId, before: float, restorable_since: float) -> None:
    """Their files go from the ledger. Sweeping the error store then deletes them.

    A dismissed record leaves its place behind, so that a reload goes on leaving it out.
    """
    store, pipeline = services.error_store, holder.pipeline
    for folder in ("skipped", "failures"):
        store.delete([entry.path for entry in store.list(f"{pipeline}/{folder}") if entry.modified < before])
    with services.sql() as sql:
        expired = _expired(services, sql, pipeline, before, restorable_since)
        for (load,) in sql.rows(f"SELECT DISTINCT load FROM {expired}") if expired else ():
            groups = [group for group in services.ledger.errors.groups(pipeline) if group.load == load]
            listed = ", ".join(literal(group.source) for group in groups)
            stored = f"(FROM {sql.parquet(store, [groups[0].blob])} WHERE source IN ({listed}))"
            staying = sql.table(
                f"FROM {stored} ANTI JOIN {expired} USING (id, load) UNION ALL BY NAME "
                f"SELECT * REPLACE ({_WITHOUT_VALUES}) FROM {stored} "
                f"SEMI JOIN (FROM {expired} WHERE is_dismissed) USING (id, load)"
            )
            counts = dict(sql.rows(f"SELECT source, count(*) FROM {staying} GROUP BY 1"))
            path = write_query(sql, store, f"{pipeline}/{load}-", f"FROM {staying}", wide_rows=True).path
            with services.ledger.fenced(holder):
                services.ledger.errors.replace_blob(LoadId(pipeline, load), ErrorBlob(path=path, counts=counts))


def _expired(services: Services, sql: Sql, pipeline: str, before: float, restorable_since: float) -> str | None:
    """A table of their `id`, `load` and `is_dismissed`."""
    errors, store = services.ledger.errors, services.error_store
    # A restore that undoes a replay opens its records again.
    final = [replay for replay in errors.replays(pipeline) if replay.load < restorable_since * 1000]
    closings = [(replay.load, replay.blob, False) for replay in final if not replay.awaits_reload]
    closings += [(ruling.load, ruling.blob, True) for ruling in errors.rulings(pipeline, "dismissed")]
    old = [closing for closing in closings if closing[0] < before * 1000]
    blobs = sorted({group.blob for group in errors.groups(pipeline) if group.committed})
    if not (old and blobs):
        return None
    loads, files, are_dismissals = map(list, zip(*old, strict=True))
    closed = f"""
        SELECT id, {loads}[file_index::INT + 1] AS closed_in, {are_dismissals}[file_index::INT + 1] AS is_dismissal
        FROM {sql.parquet(store, files)}"""
    # Without a line, a reload knows a record only by its values.
    has_line = f"e.derived = 0 AND {source_of(services, services.project.pipeline(pipeline)).has_stable_lines}"
    return sql.table(f"""
        FROM (
            SELECT e.id, e.load, bool_or(c.is_dismissal) AS is_dismissed
            FROM {sql.parquet(store, blobs)} e JOIN ({closed}) c ON c.id = e.id AND c.closed_in > e.load
            WHERE e.record IS NOT NULL AND (NOT c.is_dismissal OR {has_line}) GROUP BY ALL
        ) ANTI JOIN {open_errors(services, sql, pipeline)} USING (id, load)""")
