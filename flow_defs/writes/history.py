"""A history target: the versions of an entity's rows. They follow from its write log, so no input is reloaded."""

import hashlib

from flow_defs.ledger.records import LoadId
from flow_defs.records.hidden_columns import EFFECTIVE
from flow_defs.services import Services
from flow_defs.spec.targets import VALID_FROM, VALID_TO
from flow_defs.storage.sql import quote, quoted, subquery
from flow_defs.targets.change import Match
from flow_defs.targets.table import UnknownContentError
from flow_defs.transaction.write_log import LogEntry, WriteLog
from flow_defs.writes.events import (
    KIND,
    PUT,
    TRUTH,
    Events,
    passes,
)
from flow_defs.writes.logged import LoggedEvents, with_values
from flow_defs.writes.table_write import TableWrite
from flow_defs.writes.versions import LONG_AGO, Versions

# With fewer, sorting all their events is quicker than first looking for those that need no sort.
_MANY_KEYS = 100_000


def is_up_to_date(services: Services, history: str) -> bool:
    """Whether its table has all that its entity's log has, and is as its last load left it."""
    entity = services.settings.targets[history].of or ""
    entries, table = WriteLog.of(services, history).entries, services.warehouse.table(history)
    state = table.state()
    if (
        not entries
        or state is None
        or entries[-1].made_from != _made_from(services, history, WriteLog.of(services, entity))
    ):
        return False
    last = entries[-1]
    mark = services.ledger.marks.of_pipeline(last.pipeline).get(history)
    if mark is None or (mark.load, mark.table_id, mark.load) != (last.load, state.id, table.marker(last.pipeline)):
        return False
    try:
        return mark.load not in table.undone_loads(mark.pipeline, mark.version)
    except UnknownContentError:
        return False


def _made_from(services: Services, history: str, log: WriteLog) -> str:
    """It stays the same when upkeep merges entries."""
    entries = [entry for entry in log.entries if entry.has_values]
    count = sum(entry.merged or 1 for entry in entries)
    total = sum(entry.merged_sequences or entry.sequence for entry in entries)
    lost = [entry.lost_loads for entry in entries if entry.lost_loads]
    about = services.settings.targets[history].track, count, total, lost
    return hashlib.sha256(repr(about).encode()).hexdigest()[:16]


class HistoryWriter:
    def __init__(self, write: TableWrite, entity: TableWrite, entry: LogEntry) -> None:
        """`entry` is what the load adds to the entity's log."""
        self._write = write
        self._sql = write.sql
        self._entity = entity
        self._entry = entry
        self._events: Events = entity.events
        self._logged = LoggedEvents(self._events, entity.log.and_then(entry), uses_effective=True)
        self._versions = Versions(self._events, write.target.track)

    def apply(self, load: LoadId) -> LogEntry:
        """Edits the TableWrite, and gives the history's own entry."""
        write = self._write
        write.counts.update(written=0, inserted=0, updated=0, deleted=0)
        if (
            self._entry.starts_afresh
            or not self._entity.draft.had_values
            or not is_up_to_date(write.services, write.name)
        ):
            self._rebuild()
        else:
            self._update()
        made_from = _made_from(write.services, write.name, self._logged.log)
        return LogEntry(pipeline=load.pipeline, load=load.number, sequence=write.draft.sequence, made_from=made_from)

    def _rebuild(self) -> None:
        write = self._write
        write.counts["deleted"] = write.table.row_count()
        write.wipe = True
        self._put(self._versions.of_whole_log(self._from_the_log(None)))

    def _update(self) -> None:
        """A key whose new events come last goes on from its open version. The others are played from the start."""
        write, sql, events = self._write, self._sql, self._events
        new = subquery(f"FROM {self._logged.of_entries([self._entry])} WHERE {KIND} <> {TRUTH}")
        if restated := self._entity.draft.keys_with_the_same_versions:
            new = events.without_keys(new, restated)
        unsettled = events.keys_of(*self._entity.draft.unsettled)
        keys = events.keys_of(new, unsettled)
        if sql.count(keys) >= _MANY_KEYS:
            keys = events.keys_of(self._without_repeating_keys(events.without_keys(new, unsettled)), unsettled)
            new = events.of_keys(new, keys)
        if not (count := sql.count(keys)):
            return
        stored = write.stored(Match(events.key, keys))
        is_unsettled = Match(events.key, unsettled).found("s")
        may_change = f"{VALID_TO} IS NULL OR {is_unsettled}"
        stored = sql.table(f"SELECT {self._versions.columns} FROM {stored} s WHERE {may_change}")
        since = {EFFECTIVE: f"nullif({VALID_FROM}, {LONG_AGO})"}
        open_versions = events.of_stored(events.without_keys(stored, unsettled), since)
        from_the_log = [self._from_the_log(unsettled)] if sql.exists(unsettled) else []
        counting = [open_versions, events.without_keys(new, unsettled), *from_the_log]
        versions = self._versions.of_many(counting) if count >= _MANY_KEYS else self._versions.of_few(counting)

        outdated = sql.table(f"SELECT {quoted(write.target.key)} FROM (FROM {stored} EXCEPT FROM {versions})")
        self._put(sql.table(f"FROM {versions} EXCEPT FROM {stored}"))
        replaced = sql.count(f"{outdated} SEMI JOIN {versions} USING ({quoted(write.target.key)})")
        write.counts.update(inserted=-replaced, updated=replaced, deleted=sql.count(outdated) - replaced)
        if sql.exists(outdated):
            write.deletes.append(Match(write.target.key, outdated))

    def _without_repeating_keys(self, new: str) -> str:
        """The keys of these events, apart from those whose puts all repeat their open version."""
        sql, events, key = self._sql, self._events, quoted(self._events.key)
        stored = self._write.stored(Match(events.key, events.keys_of(new)))
        open_versions = sql.table(f"FROM {stored} WHERE {VALID_TO} IS NULL")
        differences = (
            f"n.{quote(name)} IS DISTINCT FROM s.{quote(name)} AND {passes(name, 'n.')}" for name in events.values
        )
        differs = " OR ".join([f"n.{KIND} <> {PUT}", f"s.{VALID_FROM} IS NULL", *differences])
        return sql.table(f"SELECT {key} FROM {new} n LEFT JOIN {open_versions} s USING ({key}) WHERE {differs}")

    def _put(self, versions: str) -> None:
        write, count = self._write, self._sql.count(versions)
        write.rows = versions if count else None
        write.counts.update(written=count, inserted=count)
        # Closed versions seldom change again, so they get files of their own, which later loads leave alone.
        write.apart = f"{VALID_TO} IS NULL"

    def _from_the_log(self, keys: str | None) -> str:
        sql, events, logged = self._sql, self._events, self._logged
        found = logged.of_keys(keys)
        baseline = logged.baseline()
        if baseline is None:
            return found
        base = sql.table(f"SELECT {quoted(events.columns)} FROM {events.of_keys(baseline, keys) if keys else baseline}")
        return events.union(with_values(events, found, base), events.of_stored(base))
