"""No row is left referring to an entity that the load removes. With `dependents: clear`, such rows let go of it."""

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.problems import plural
from flow_defs.storage.sql import quote
from flow_defs.targets.change import Match, surviving
from flow_defs.writes.failure import DataFailure
from flow_defs.writes.keys import removed_keys
from flow_defs.writes.load_writes import LoadWrites, referrers
from flow_defs.writes.table_write import TableWrite


class DependentsStayWhole(Check):
    def failure(self, load: StagedLoad) -> DataFailure | None:
        clearing = {output.target for output in load.run.pipeline.outputs if output.dependents == "clear"}
        try:
            for write in load.writes.outputs:
                if referrers(load.run.services.settings.targets, write.name) and (removed := removed_keys(write)):
                    _let_go_of(load.writes, write, removed, write.last_effective(), may_clear=write.name in clearing)
        except DataFailure as failure:
            return failure
        return None


def _let_go_of(writes: LoadWrites, entity: TableWrite, removed: str, effective: str, *, may_clear: bool) -> None:
    """`removed` has the keys that this load takes out of the entity, and `effective` says when, as SQL."""
    sql = entity.sql
    if not sql.exists(removed):
        return
    for name, column in referrers(entity.services.settings.targets, entity.name):
        values = sql.view(f"SELECT {quote(entity.target.key[0])} AS {quote(column)} FROM {removed}")
        dangling = _Dangling(writes.to_target(name), Match((column,), values))
        if not dangling.count:
            continue
        if not may_clear:
            raise DataFailure(
                f"This load would remove rows of {entity.name} that {plural(dangling.count, 'row')} of {name} "
                f"refer to in {column}. Set `dependents: clear` on the output to delete such links and null such keys.",
                waits_on=[name],
            )
        target = dangling.write.target
        if target.kind != "relation" and column not in target.key:
            if target.key:
                dangling.write.draft.note_cleared(dangling.keys(), column, writes.load, effective)
            dangling.set_to_null()
            continue
        deleted_keys = dangling.delete()
        dangling.write.draft.note_cleared(deleted_keys, None, writes.load, effective)
        if target.kind == "entity":
            _let_go_of(writes, dangling.write, deleted_keys, effective, may_clear=True)


class _Dangling:
    """The rows of one table, stored or in this load, that refer to a removed entity."""

    def __init__(self, write: TableWrite, match: Match) -> None:
        self.write = write
        self._match = match
        sql = write.sql
        self._relations = [write.remaining(match)]
        self._incoming = 0
        if write.rows:
            self._relations.append(sql.view(f"FROM {write.rows} s WHERE {match.found('s')}"))
            self._incoming = sql.count(self._relations[1])
        self.count = sql.count(self._relations[0]) + self._incoming

    def keys(self) -> str:
        return self.write.events.keys_of(*self._relations)

    def set_to_null(self) -> None:
        self.write.nulls.append(self._match)
        self.write.counts["cleared"] += self.count
        self._change_incoming(deletes=[], nulls=[self._match])

    def delete(self) -> str:
        """Gives their keys."""
        write, key = self.write, self.write.target.key
        keys = self.keys()
        write.deletes.append(self._match)
        write.counts["deleted"] += self.count
        if self._incoming:
            # The stored rows that they were to replace go too.
            write.deletes.append(Match(key, keys))
        self._change_incoming(deletes=[self._match], nulls=[])
        return keys

    def _change_incoming(self, deletes: list[Match], nulls: list[Match]) -> None:
        write = self.write
        if self._incoming and write.rows:
            write.rows = write.sql.table(surviving(write.rows, write.sql.types(f"FROM {write.rows}"), deletes, nulls))
