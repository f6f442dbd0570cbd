"""Records that a table's types or constraints would refuse. They become bad records, as orphans do."""

from collections.abc import Callable

import polars as pl

from flow_defs.checks.past_references import has_past_reference
from flow_defs.records.hidden_columns import (
    ABSENT,
    DELIVERY,
    EFFECTIVE,
    IDENTITY,
    LOG_POSITION,
    POSITION,
    ROW_IDENTITY,
    TOMBSTONE,
)
from flow_defs.spec.pipeline import Output
from flow_defs.spec.targets import SOURCE_FILE
from flow_defs.storage.sql import literal, quote, quoted, subquery
from flow_defs.targets.change import Match
from flow_defs.targets.screen import IS_REPLACED, NUMBER, OfferedRows, RefusedRow, Screen
from flow_defs.writes.key_changes import last_logged
from flow_defs.writes.table_write import TableWrite

_IDENTITY = quoted(IDENTITY)
_REFUSED_SCHEMA = {NUMBER: pl.Int64, "field": pl.String, "code": pl.String, "message": pl.String}


def output_of(write: TableWrite) -> Output:
    """The last of a target's outputs has the say, as in LoadWrites."""
    return [output for output in write.run.pipeline.outputs if output.target == write.name][-1]


def silent_columns(write: TableWrite, rows: str) -> list[str]:
    """Those that some of these staged rows say nothing of."""
    present = write.sql.types(f"FROM {rows}")
    return [name for name in write.columns if ABSENT + name in present and name not in write.target.key]


def record_order(write: TableWrite, rows: str) -> list[str]:
    """The columns by which the staged rows of one key follow each other."""
    present = write.sql.types(f"FROM {rows}")
    order = (LOG_POSITION, EFFECTIVE, *write.target.order_by, POSITION, *ROW_IDENTITY)
    return [name for name in order if name in present]


class OutputScreen:
    """One output's rows before its table. `found` is the table of the records that are taken out of the load."""

    def __init__(self, write: TableWrite, found: str, *, needs_trial: bool) -> None:
        assert write.rows is not None
        self._write = write
        self._sql = write.sql
        self._found = found
        self._needs_trial = needs_trial
        self._output = output_of(write)
        self._mode = self._output.write_mode(write.target)
        self._silent = silent_columns(write, write.rows)
        self._columns = [name for name in write.columns if name in self._sql.types(f"FROM {write.rows}")]
        self._rows = self._sql.table(self._numbered(write.rows))
        self._withdrawn = self._sql.table(f"SELECT {NUMBER} FROM {self._rows} WHERE false")
        self.screen: Screen | None = write.table.screen(self._sql, self._offered())

    def _numbered(self, staged: str) -> str:
        write, scope = self._write, self._scope
        rows = positioned = write.positions.added_to(staged)
        is_tombstone = f"{TOMBSTONE} IS true" if TOMBSTONE in self._sql.types(f"FROM {rows}") else "false"
        # Of a row that deletes, only the key reaches a keyed table.
        values = (
            quote(name)
            if name in write.target.key
            else f"CASE WHEN NOT {is_tombstone} THEN {quote(name)} END AS {quote(name)}"
            for name in self._columns
        )
        is_replaced = "false"
        if scope is not None:
            is_replaced = f"{DELIVERY} < max({DELIVERY}) OVER ({f'PARTITION BY {quoted(scope)}' if scope else ''})"
        elif write.run.pipeline.source.envelope and write.target.key:
            rows = f"{rows} LEFT JOIN {last_logged(write, staged)} USING ({quoted(write.target.key)})"
            is_replaced = f"coalesce({LOG_POSITION} < __last, false)"
        is_replaced = f"({is_replaced}) OR {has_past_reference(write, *write.target.references)}"
        order = ", ".join(f"{quote(name)} NULLS FIRST" for name in record_order(write, positioned))
        return f"""SELECT {", ".join(values)}, {quoted([*IDENTITY, *(ABSENT + name for name in self._silent)])},
            {is_tombstone} AS {TOMBSTONE}, {is_replaced} AS {IS_REPLACED},
            row_number() OVER (ORDER BY {order}) AS {NUMBER} FROM {rows}"""

    @property
    def _scope(self) -> tuple[str, ...] | None:
        """The columns for whose values the load is the whole truth. None if it only adds and updates."""
        if self._mode.has_scope:
            return self._output.scope
        if self._mode.overwrites:
            return self._output.partition_columns if self._mode.needs_partition_columns else ()
        return None

    def _offered(self) -> OfferedRows:
        write, sql, key = self._write, self._sql, self._write.target.key
        repeated = f"SELECT 1 FROM {self._rows} GROUP BY {quoted(key)} HAVING count(*) > 1"
        named = [f"{self._rows} WHERE NOT {IS_REPLACED}", *write.held_rows()]
        named_keys = subquery(" UNION ALL ".join(f"SELECT {quoted(key)} FROM {rows}" for rows in named))
        return OfferedRows(
            relation=self._rows,
            columns=self._columns,
            silent=self._silent,
            merges=self._mode.merges,
            repeats_keys=bool(key) and sql.exists(subquery(repeated)),
            has_deletes=sql.exists(subquery(f"FROM {self._rows} WHERE {TOMBSTONE}")),
            leaving=self._leaving(),
            named_keys=Match(key, named_keys) if key else None,
            needs_trial=self._needs_trial,
        )

    def _leaving(self) -> list[Match]:
        write, leaving = self._write, []
        has_truncate = write.run.pipeline.source.envelope and write.scope_blobs
        if write.is_emptied or has_truncate:
            return [Match((), self._rows)]
        if self._scope is not None and write.selection.kind != "replay":
            leaving.append(Match(self._scope, self._rows))
        if write.selection.replaced_paths and write.has_stored(SOURCE_FILE):
            paths = self._sql.register(pl.DataFrame({SOURCE_FILE: write.selection.replaced_paths}))
            leaving.append(Match((SOURCE_FILE,), self._sql.table(f"FROM {paths}")))
        return leaving

    def catch_up(self) -> None:
        """Withdraws the rows of the records that have been taken out since, for whichever output."""
        rejected = f"{self._rows} SEMI JOIN (FROM {self._found} WHERE NOT kept) USING ({_IDENTITY})"
        new = f"SELECT {NUMBER} FROM {rejected} ANTI JOIN {self._withdrawn} USING ({NUMBER})"
        if self.screen and (numbers := self._sql.rows(f"INSERT INTO {self._withdrawn} {new} RETURNING {NUMBER}")):
            self.screen.withdraw([number for (number,) in numbers])

    def reject(self, ask: Callable[[Screen], list[RefusedRow]]) -> bool:
        """Whether the table refused any."""
        refused = ask(self.screen) if self.screen else []
        if not refused:
            return False
        frame = self._sql.register(pl.DataFrame(refused, _REFUSED_SCHEMA, orient="row"))
        cause = f"{literal(f'output {self._write.name}')}, f.field, f.code, f.message, NULL, false"
        identity = quoted(IDENTITY, "r")
        self._sql.run(
            f"INSERT INTO {self._found} SELECT {identity}, {cause} FROM {frame} f JOIN {self._rows} r USING ({NUMBER})"
        )
        return True
