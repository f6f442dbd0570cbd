"""`upkeep.closed_errors_days`: removes the error records that were replayed or dismissed long enough ago."""

from flow_defs.ledger.errors import ErrorBlob
from flow_defs.ledger.records import LoadId
from flow_defs.rejects.store import open_errors
from flow_defs.services import Services
from flow_defs.storage.blobs import write_query
from flow_defs.storage.sql import Sql, literal


def remove_closed_errors(services: Services, holder: LoadId, before: float) -> None:
    """Their files go from the ledger. Sweeping the error store then deletes them."""
    store, pipeline = services.error_store, holder.pipeline
    for folder in ("skipped", "failures"):
        store.delete([entry.path for entry in store.list(f"{pipeline}/{folder}") if entry.modified < before])
    with services.sql() as sql:
        expired = _expired(services, sql, pipeline, before)
        for (load,) in sql.rows(f"SELECT DISTINCT load FROM {expired}") if expired else ():
            groups = [group for group in services.ledger.errors.groups(pipeline) if group.load == load]
            listed = ", ".join(literal(group.source) for group in groups)
            stored = f"{sql.parquet(store, [groups[0].blob])} ANTI JOIN {expired} USING (id, load)"
            staying = sql.table(f"FROM {stored} WHERE source IN ({listed})")
            counts = dict(sql.rows(f"SELECT source, count(*) FROM {staying} GROUP BY 1"))
            path = write_query(sql, store, f"{pipeline}/{load}-", f"FROM {staying}", wide_rows=True).path
            with services.ledger.fenced(holder):
                services.ledger.errors.replace_blob(LoadId(pipeline, load), ErrorBlob(path=path, counts=counts))


def _expired(services: Services, sql: Sql, pipeline: str, before: float) -> str | None:
    """A table of their `id` and `load`."""
    errors, store = services.ledger.errors, services.error_store
    closings = [(replay.load, replay.blob) for replay in errors.replays(pipeline) if not replay.awaits_reload]
    closings += [(ruling.load, ruling.blob) for ruling in errors.rulings(pipeline, "dismissed")]
    old = [(load, blob) for load, blob in closings if load < before * 1000]
    blobs = sorted({group.blob for group in errors.groups(pipeline) if group.committed})
    if not (old and blobs):
        return None
    loads, files = map(list, zip(*old, strict=True))
    closed = f"SELECT id, {loads}[file_index::INT + 1] AS closed_in FROM {sql.parquet(store, files)}"
    return sql.table(
        f"SELECT e.id, e.load FROM {sql.parquet(store, blobs)} e SEMI JOIN ({closed}) c ON c.id = e.id "
        f"AND c.closed_in > e.load EXCEPT SELECT id, load FROM {open_errors(services, sql, pipeline)}"
    )
