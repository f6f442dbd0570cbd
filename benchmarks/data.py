"""Writes invented patients as CSV: data.py ROWS SHARE_OF_BAD_DATES FILES OUT [ID_STEP]. About 88 bytes a row."""

import sys
from datetime import date, datetime
from pathlib import Path

import polars as pl

_ROWS_AT_ONCE = 1_000_000


def patients(first: int, end: int, bad: float, id_step: int) -> pl.DataFrame:
    def dice(seed: int, sides: int) -> pl.Expr:
        return (pl.col("id").hash(seed * id_step) % sides).cast(pl.Int64)

    def one_of(seed: int, *choices: str) -> pl.Expr:
        return pl.lit(pl.Series(choices)).gather(dice(seed, len(choices)))

    born = (pl.lit(date(1930, 1, 1)) + pl.duration(days=dice(4, 33_000))).cast(pl.String)
    updated = pl.lit(datetime(2026, 1, 1)) + pl.duration(seconds=dice(9, 31_000_000))
    return pl.select(id=pl.int_range(first, end) * id_step).with_columns(
        mrn="MRN" + dice(1, 10**8).cast(pl.String).str.zfill(8),
        first_name=one_of(2, "Inês", "Tom", "Mei", "Kofi", "Åsa", "Raj", "Lucía", "Omar")
        + dice(10, 999).cast(pl.String),
        last_name=one_of(3, "Costa", "D'Arcy", "Köhler", "Wang", "Mensah", "Brown, Sr."),
        birth_date=pl.when(dice(11, 100_000) < bad * 100_000).then(pl.lit("unknown")).otherwise(born),
        sex=one_of(5, "F", "M"),
        zip=dice(6, 100_000).cast(pl.String).str.zfill(5),
        balance=dice(7, 10_000).cast(pl.String) + "." + dice(12, 100).cast(pl.String).str.zfill(2),
        active=dice(8, 2) == 0,
        updated_at=updated.dt.to_string("%Y-%m-%dT%H:%M:%SZ"),
    )


def main(rows: int, bad: float, files: int, out: Path, id_step: int) -> None:
    """Also writes the number of sound rows, beside the folder."""
    out.mkdir(parents=True, exist_ok=True)
    sound = 0
    for first in range(0, rows, _ROWS_AT_ONCE):
        frame = patients(first, min(rows, first + _ROWS_AT_ONCE), bad, id_step)
        sound += (frame["birth_date"] != "unknown").sum()
        if files == 1:
            with (out / "patients.csv").open("ab" if first else "wb") as file:
                frame.write_csv(file, include_header=not first)
        else:
            for piece in frame.iter_slices(rows // files):
                piece.write_csv(out / f"{piece['id'][0]:09}.csv")
    out.with_suffix(".sound").write_text(str(sound))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]), int(sys.argv[5]))
