"""No row is left referring to an entity that the load removes. With `dependents: clear`, such rows let go of it."""

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.problems import FlowError, plural
from flow_defs.records.hidden_columns import EFFECTIVE, SPLIT
from flow_defs.sources.source import SplitFault
from flow_defs.storage.sql import quote, quoted, same
from flow_defs.targets.change import Match, surviving
from flow_defs.writes.events import CLEARED
from flow_defs.writes.failure import DataFailure
from flow_defs.writes.keys import removed_keys
from flow_defs.writes.load_writes import LoadWrites, referrers
from flow_defs.writes.recovering import way_to_recover
from flow_defs.writes.table_write import TableWrite


class DependentsStayWhole(Check):
    def failure(self, load: StagedLoad) -> DataFailure | None:
        clearing = {output.target for output in load.run.pipeline.outputs if output.dependents == "clear"}
        try:
            for write in load.writes.outputs:
                if referrers(load.run.services.settings.targets, write.name) and (removed := removed_keys(write)):
                    _let_go_of(load.writes, write, write.draft.with_causes(removed), may_clear=write.name in clearing)
        except DataFailure as failure:
            return failure
        return None


def _let_go_of(writes: LoadWrites, entity: TableWrite, removed: str, *, may_clear: bool) -> None:
    """`removed` has the keys that this load takes out of the entity, and the EFFECTIVE and SPLIT of what does so."""
    sql = entity.sql
    if not sql.exists(removed):
        return
    for name, column in referrers(entity.services.settings.targets, entity.name):
        write, restores = writes.to_target(name), entity.selection.restores
        if restores and write not in writes.outputs:
            # It let go of these keys the first time. What refers to one now came after that key had come back.
            continue
        values = sql.view(
            f"SELECT {quote(entity.target.key[0])} AS {quote(column)}, {EFFECTIVE}, {SPLIT} FROM {removed}"
        )
        dangling = _Dangling(write, Match((column,), values))
        if dangling.count and not may_clear:
            raise _refusal(entity, dangling, column)
        if not (may_clear or restores) and (way := way_to_recover(entity.services, name)):
            raise FlowError(
                f"This load would remove rows of {entity.name}, and nobody can tell whether {name} refers to them "
                f"before it is recovered. {way}"
            )
        if not restores:
            writes.gone[name, column].append(values)
        _clear(writes, dangling, column)


def clear_references(writes: LoadWrites, write: TableWrite, column: str, values: str) -> None:
    """`values` has the column, and the EFFECTIVE and SPLIT of what removed each entity."""
    _clear(writes, _Dangling(write, Match((column,), values)), column)


def _clear(writes: LoadWrites, dangling: "_Dangling", column: str) -> None:
    if not dangling.count:
        return
    target = dangling.write.target
    if target.kind != "relation" and column not in target.key:
        _require_no_versioned_partition(dangling.write, column)
        if target.key:
            dangling.write.draft.note_cleared(dangling.keys(), column, writes.load)
        dangling.set_to_null()
        return
    deleted_keys = dangling.delete()
    dangling.write.draft.note_cleared(deleted_keys, None, writes.load)
    if target.kind == "entity":
        _let_go_of(writes, dangling.write, deleted_keys, may_clear=True)


def _require_no_versioned_partition(write: TableWrite, column: str) -> None:
    """A later version could neither find rows that have moved to the null partition, nor restore those before them."""
    for writer in write.services.project.pipelines_writing(write.name):
        outputs = (output for output in writer.outputs if output.target == write.name)
        if writer.source.version_fields and any(column in output.partition_columns for output in outputs):
            raise DataFailure(
                f"`dependents: clear` cannot set {column} to null in {write.name}: it is a partition column of "
                f"{writer.name}, whose deliveries have versions. First send versions without those rows.",
                waits_on=[write.name],
            )


def _refusal(entity: TableWrite, dangling: "_Dangling", column: str) -> DataFailure:
    """It blames only the splits that remove those rows, so that other scopes go on."""
    name = dangling.write.name
    reason = (
        f"This load would remove rows of {entity.name} that {plural(dangling.count, 'row')} of {name} "
        f"refer to in {column}. Set `dependents: clear` on the output to delete such links and null such keys."
    )
    splits = dangling.causes()
    faults = {} if None in splits else {split: SplitFault(reason, [name]) for split in splits if split is not None}
    return DataFailure(reason, faults, waits_on=[name])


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
        """A table of them, with their entity's key as CLEARED, and the EFFECTIVE and SPLIT of what removes that."""
        key = quoted(self.write.target.key, "s")
        causes = f"max(m.{EFFECTIVE}) AS {EFFECTIVE}, max(m.{SPLIT}) AS {SPLIT}"
        value = f"max({quoted(self._match.columns, 'm')}::VARCHAR) AS {CLEARED}"
        return self.write.sql.table(f"SELECT {key}, {value}, {causes} FROM {self._with_causes()} GROUP BY ALL")

    def causes(self) -> list[int | None]:
        return [split for (split,) in self.write.sql.rows(f"SELECT DISTINCT m.{SPLIT} FROM {self._with_causes()}")]

    def _with_causes(self) -> str:
        columns = quoted(dict.fromkeys([*self.write.target.key, *self._match.columns]))
        rows = " UNION ALL ".join(f"SELECT {columns} FROM {relation}" for relation in self._relations)
        return f"({rows}) s JOIN {self._match.relation} m ON {same(self._match.columns, 's', 'm')}"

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
