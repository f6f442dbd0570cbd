"""What PostgreSQL's catalog says of a table: its columns and its constraints."""

from dataclasses import dataclass
from functools import cached_property

from flow_defs.targets.postgres.columns import StoredColumn
from flow_defs.targets.postgres.session import Session

OWN_KEY_COMMENT = "From references in flow.yaml."
# Up to 0.1.0, a comment on this constraint held a table's id and version.
STAMP = "flow_defs_stamp"

_COLUMNS = """
WITH RECURSIVE own AS (
    -- Unlike to_regclass, this takes no right to use the schema.
    SELECT c.oid FROM pg_class c JOIN pg_namespace s ON s.oid = relnamespace
    WHERE nspname = %(schema)s AND relname = %(name)s
), typed AS (
    SELECT attnum, atttypid AS type, atttypmod AS modifier, '{}'::oid[] AS domains, attnotnull AS is_required,
        NULL::text COLLATE "C" AS fallback
    FROM pg_attribute WHERE attrelid = (TABLE own) AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, typbasetype, typtypmod, domains || oid, is_required OR typnotnull,
        coalesce(fallback, pg_get_expr(typdefaultbin, 0))
    FROM typed JOIN pg_type ON oid = type WHERE typtype = 'd'
)
SELECT attname, format_type(type, modifier), domains, typtype = 'e', is_required,
    CASE WHEN attidentity <> '' THEN format('nextval(%%L)', pg_get_serial_sequence(%(table)s, attname))
        WHEN attgenerated = '' THEN coalesce(pg_get_expr(adbin, adrelid), fallback) END,
    CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) END,
    attidentity = 'a',
    CASE WHEN attcollation <> typcollation THEN attcollation::regcollation::text END
FROM typed JOIN pg_type ON oid = type AND typtype <> 'd'
JOIN pg_attribute a ON attrelid = (TABLE own) AND a.attnum = typed.attnum
LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = a.attnum ORDER BY a.attnum
"""


def _names(numbers: str, table: str) -> str:
    """SQL for the names of the columns with these numbers. An index has 0 for an expression, which gives a null."""
    return f"""ARRAY(SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY listed(number, place)
        LEFT JOIN pg_attribute ON attrelid = {table} AND attnum = number ORDER BY place)"""


@dataclass(frozen=True)
class CheckConstraint:
    name: str
    expression: str
    columns: list[str]
    # A domain's expression calls its one column VALUE.
    is_of_domain: bool = False


@dataclass(frozen=True)
class UniqueIndex:
    name: str
    expressions: list[str]
    # None in place of an expression.
    columns: list[str | None]
    # Those that its expressions and its predicate read.
    used_columns: list[str]
    predicate: str | None
    is_primary: bool
    is_deferrable: bool
    has_equal_nulls: bool

    def is_on(self, key: tuple[str, ...]) -> bool:
        return self.predicate is None and set(self.columns) == set(key)


@dataclass(frozen=True)
class ForeignKey:
    name: str
    columns: list[str]
    # As SQL.
    parent: str
    parent_oid: int
    parent_columns: list[str]
    is_parent_readable: bool
    # MATCH FULL: its columns are all null, or none is.
    is_full: bool
    is_validated: bool


class CatalogEntry:
    """Read on first use. It has no columns if there is no such table."""

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self.name = name
        self.qualified = session.qualified(name)

    @cached_property
    def oid(self) -> int:
        return int(self._session.value("SELECT to_regclass(%s)::oid", [self.qualified]))

    @cached_property
    def columns(self) -> dict[str, StoredColumn]:
        names = {"schema": self._session.schema, "name": self.name, "table": self.qualified}
        return {row[0]: StoredColumn(*row) for row in self._session.rows(_COLUMNS, names)}

    @cached_property
    def checks(self) -> list[CheckConstraint]:
        found = self._session.rows(
            f"""SELECT conname, pg_get_expr(conbin, conrelid), {_names("conkey", "conrelid")} FROM pg_constraint
                WHERE conrelid = to_regclass(%s) AND contype = 'c' AND conname <> '{STAMP}' ORDER BY conname""",
            [self.qualified],
        )
        checks = [CheckConstraint(*row) for row in found]
        of_domains = "SELECT conname, pg_get_expr(conbin, 0) FROM pg_constraint WHERE contypid = ANY(%s::oid[])"
        for column in self.columns.values():
            if column.domains:
                found = self._session.rows(f"{of_domains} AND contype = 'c' ORDER BY 1", [column.domains])
                checks += [CheckConstraint(name, test, [column.name], is_of_domain=True) for name, test in found]
        return checks

    @cached_property
    def unique_indexes(self) -> list[UniqueIndex]:
        """The primary key first."""
        found = self._session.rows(
            f"""SELECT relname,
                    ARRAY(SELECT pg_get_indexdef(indexrelid, n, false) FROM generate_series(1, indnkeyatts) n),
                    {_names("(indkey::int2[])[0:indnkeyatts - 1]", "indrelid")},
                    ARRAY(SELECT DISTINCT attname::text FROM pg_depend
                          JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
                          WHERE classid = 'pg_class'::regclass AND objid = indexrelid),
                    pg_get_expr(indpred, indrelid),
                    indisprimary, NOT indimmediate, coalesce((to_jsonb(i) -> 'indnullsnotdistinct')::bool, false)
                FROM pg_index i JOIN pg_class ON oid = indexrelid
                WHERE indrelid = to_regclass(%s) AND indisunique AND indisvalid ORDER BY NOT indisprimary, relname""",
            [self.qualified],
        )
        return [UniqueIndex(*row) for row in found]

    @property
    def primary_key(self) -> tuple[str, ...]:
        return tuple(str(name) for index in self.unique_indexes if index.is_primary for name in index.columns)

    @cached_property
    def may_skip_rows(self) -> bool:
        """Whether a trigger, a rule or row security may leave a row unwritten, and raise no error."""
        query = """SELECT relhasrules OR row_security_active(oid)
                OR EXISTS (SELECT FROM pg_trigger WHERE NOT tgisinternal
                           AND (tgrelid = c.oid OR tgrelid IN (SELECT relid FROM pg_partition_tree(c.oid))))
            FROM pg_class c WHERE oid = to_regclass(%s)"""
        return bool(self._session.value(query, [self.qualified]))

    @cached_property
    def has_other_limits(self) -> bool:
        """Those that only a write can try: partitions, an exclusion constraint, or an index on an expression."""
        query = """SELECT relkind = 'p'
                OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND (indisexclusion OR indexprs IS NOT NULL))
            FROM pg_class c WHERE oid = to_regclass(%s)"""
        return bool(self._session.value(query, [self.qualified]))

    @cached_property
    def is_referred_to(self) -> bool:
        """By a foreign key that does not come from `references`."""
        query = """SELECT 1 FROM pg_constraint WHERE confrelid = to_regclass(%s) AND contype = 'f'
            AND obj_description(oid, 'pg_constraint') IS DISTINCT FROM %s LIMIT 1"""
        return bool(self._session.rows(query, [self.qualified, OWN_KEY_COMMENT]))

    @cached_property
    def foreign_keys(self) -> list[ForeignKey]:
        """Without those that come from `references`, which checks/orphans.py looks after."""
        found = self._session.rows(
            f"""SELECT conname, {_names("conkey", "conrelid")}, confrelid::regclass::text, confrelid,
                    {_names("confkey", "confrelid")},
                    has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(confrelid)
                        AND (SELECT bool_and(has_column_privilege(confrelid, n, 'SELECT')) FROM unnest(confkey) n),
                    confmatchtype = 'f', convalidated
                FROM pg_constraint key JOIN pg_class parent ON parent.oid = confrelid
                WHERE conrelid = to_regclass(%s) AND contype = 'f'
                    AND NOT EXISTS (SELECT FROM pg_constraint whole
                                    WHERE whole.oid = key.conparentid AND whole.conrelid = key.conrelid)
                    AND obj_description(key.oid, 'pg_constraint') IS DISTINCT FROM %s ORDER BY conname""",
            [self.qualified, OWN_KEY_COMMENT],
        )
        return [ForeignKey(*row) for row in found]
