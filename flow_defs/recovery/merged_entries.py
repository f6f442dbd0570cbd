"""For a warehouse that was put back from a backup: the ledger may list merged write-log entries that it never had."""

from flow_defs.ledger.ledger import Ledger
from flow_defs.ledger.records import LoadId, WriteLogRecord
from flow_defs.recovery.rebuild import decisions_up_to, enter_decisions
from flow_defs.services import Services
from flow_defs.transaction.journal import newest_in_journal
from flow_defs.transaction.write_log import entry_of


def take_apart_missing_entries(services: Services, holder: LoadId) -> None:
    """Puts in their place the entries that the backup's own journal has. This comes before any is written off."""
    ledger, store, pipeline = services.ledger, services.metadata_store, holder.pipeline
    listed = ledger.write_log.of_pipeline(pipeline)
    merged = [record for record in listed if record.first_load]
    missing = [record for record in merged if not all(map(store.entry, entry_of(record).files))]
    if not missing:
        return
    staying = {(record.target, record.load) for record in listed if record not in missing}
    earlier = [
        record for record in _entries_by_the_journal(services, pipeline) if (record.target, record.load) not in staying
    ]
    with ledger.fenced(holder):
        for whole in missing:
            parts = [part for part in earlier if _is_part_of(part, whole)]
            if parts:
                ledger.write_log.forget(pipeline, whole.target, [whole.load])
                ledger.write_log.add(*parts)
                earlier = [record for record in earlier if record not in parts]
            for first, last in whole.lost_loads or ():
                ledger.write_log.write_off(pipeline, whole.target, first, last)


def _is_part_of(part: WriteLogRecord, whole: WriteLogRecord) -> bool:
    return part.target == whole.target and (whole.first_load or 0) <= part.load <= whole.load


def _entries_by_the_journal(services: Services, pipeline: str) -> list[WriteLogRecord]:
    newest = newest_in_journal(services.metadata_store, pipeline)
    if newest is None:
        return []
    scratch = Ledger(services.scratch / f"{pipeline}.sqlite", services.settings.lease_seconds)
    try:
        with scratch.transaction():
            decisions = decisions_up_to(services.metadata_store, newest, lambda load: False)
            enter_decisions(scratch, services.metadata_store, decisions)
        return scratch.write_log.of_pipeline(pipeline)
    finally:
        scratch.close()
