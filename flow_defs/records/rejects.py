"""Bad records between the transform and the decision."""

import polars as pl

from flow_defs.records.hidden_columns import DERIVED, LINE, SPLIT
from flow_defs.records.stored import Stored

IDENTITY_SCHEMA = pl.Schema({SPLIT: pl.Int32, LINE: pl.Int64, DERIVED: pl.Int64})

# `record` is what users see. Where that is not the record as read, `original` is; and `resume` says how it goes on.
RECORD_SCHEMA = pl.Schema({"record": pl.String, "original": pl.String, "reading": pl.String, "resume": pl.String})
CAUSE_SCHEMA = pl.Schema({"stage": pl.String, "field": pl.String, "code": pl.String, "message": pl.String})
# `kept` is true where the record went on in inline mode. Then it is only counted.
REJECT_SCHEMA = pl.Schema(
    [*IDENTITY_SCHEMA.items(), *CAUSE_SCHEMA.items(), *RECORD_SCHEMA.items(), ("kept", pl.Boolean())]
)


class Resume(Stored):
    """Where a record that was kept part-way through the pipeline enters it again."""

    step: int
    # A digest of the steps before, which the record has been through.
    steps_before: str
    types: dict[str, str]
    # The fields whose nulls mean that no value is known.
    absent: list[str] = []
