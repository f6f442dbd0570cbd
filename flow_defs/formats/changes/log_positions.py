"""Where a change stands in its database's log, as a text that sorts bytewise; and when it was committed."""

import polars as pl

# The members of an event's `source` that are read.
SOURCE_MEMBERS = (
    *("snapshot", "ts_ms", "ts_us"),
    *("lsn", "sequence"),
    *("file", "pos", "row"),
    *("commit_lsn", "change_lsn", "event_serial_no"),
)
_SQL_SERVER_LSN = r"^[0-9a-fA-F]{8}:[0-9a-fA-F]{8}:[0-9a-fA-F]{4}$"
# At one position a snapshot's row is the oldest, and a changed key's delete comes before its create.
_TURNS = {"r": "0", "d": "1"}


def _number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.UInt64, strict=False)


def _padded(number: pl.Expr, digits: int = 20) -> pl.Expr:
    return number.cast(pl.String).str.zfill(digits)


def _in_postgres() -> pl.Expr:
    """A transaction that was open during the snapshot has lesser LSNs than that, so the commit before it counts too."""
    sequence = pl.col("sequence").str.extract_groups(r'^\[\\"(\d+)\\",\s*\\"(\d+)\\"\]$').struct
    last_commit, own = (sequence[index].cast(pl.UInt64, strict=False) for index in (0, 1))
    lsn = _number("lsn")
    return _padded(pl.max_horizontal(lsn, pl.when(own == lsn).then(last_commit))) + _padded(lsn)


def _in_mysql() -> pl.Expr:
    file = pl.col("file").str.extract(r"\.(\d+)$").cast(pl.UInt64, strict=False)
    return _padded(file, 10) + _padded(_number("pos")) + _padded(_number("row").fill_null(0), 10)


def _in_sql_server() -> pl.Expr:
    """A snapshot has only the first part, which is that of a commit that it includes."""
    commit, change = (pl.col(name).str.to_lowercase() for name in ("commit_lsn", "change_lsn"))
    change = pl.when(change.str.contains(_SQL_SERVER_LSN)).then(change).otherwise(pl.lit("0" * 22))
    serial = _padded(_number("event_serial_no").fill_null(0), 10)
    return pl.when(commit.str.contains(_SQL_SERVER_LSN)).then(commit + change + serial)


def is_incremental() -> pl.Expr:
    """A row of an incremental snapshot has no position, and follows whatever came before it."""
    return (pl.col("op") == "r") & pl.col("snapshot").eq_missing("incremental")


def log_positions(events: pl.DataFrame) -> pl.Series:
    """From `op` and the SOURCE_MEMBERS, as JSON without its quotes. Null where they state none."""
    ways = {"lsn": _in_postgres, "pos": _in_mysql, "commit_lsn": _in_sql_server}
    found = [position() for member, position in ways.items() if events[member].count()]
    turn = pl.col("op").replace_strict(_TURNS, default="2", return_dtype=pl.String)
    position = pl.coalesce([*found, pl.lit(None, pl.String)]) + turn
    return events.lazy().select(pl.when(~is_incremental()).then(position)).collect().to_series()


def commit_times(events: pl.DataFrame) -> pl.Series:
    """In microseconds, as text."""
    return events.select(pl.coalesce("ts_us", pl.col("ts_ms") + "000")).to_series()
