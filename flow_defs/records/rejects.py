"""Bad records between the transform and the decision."""

import polars as pl

from flow_defs.records.batch import LINE, SPLIT
from flow_defs.records.stored import Stored

# 0 for a record that was read. A step whose rows cannot be traced to its input numbers them here, from 1.
DERIVED = "__derived"
IDENTITY = [SPLIT, LINE, DERIVED]
IDENTITY_SCHEMA = pl.Schema({SPLIT: pl.Int32, LINE: pl.Int64, DERIVED: pl.Int64})

# Columns of staged rows, beside the identity.
ITEM = "__item"
TIME = "__time"
TOMBSTONE = "__tombstone"
# In front of a field's or column's name: true where no value is known, so an upsert leaves the stored one.
ABSENT = "__absent:"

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
