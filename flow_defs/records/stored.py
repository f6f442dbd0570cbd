"""The base of what is kept as JSON in the ledger and the journal. Add fields with defaults; never rename one."""

from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Blob(Stored):
    """An immutable Parquet file in some store."""

    path: str
    size: int
    rows: int
