"""What only a whole batch of messages can show: a field that none has, or a registry that knows none of them.

Each chunk is noted by itself and the notes are added up, so it makes no difference how the batch was cut.
"""

import json
from collections.abc import Iterable

import polars as pl
from pydantic import Field

from flow_defs.formats.columns import describe_missing
from flow_defs.formats.objects.parsing import READING, extract
from flow_defs.formats.options import ReadOptions
from flow_defs.records.batch import TextBatch
from flow_defs.records.changes import OPERATION, OPERATIONS_WITH_A_ROW
from flow_defs.records.hidden_columns import LINE, SPLIT
from flow_defs.records.stored import Stored

_MOST_OTHER_KEYS = 200


class Sightings(Stored):
    """Threads may share one: each change only adds to a set or a dict."""

    # The fields that some message has. For those that a chunk lacks, one of its splits; and its other keys.
    fields: set[str] = Field(default_factory=set)
    lacking: dict[str, int] = Field(default_factory=dict)
    other_keys: set[str] = Field(default_factory=set)
    # Whether the registry knows some message's schema; and the split and offset of a few whose schema it does not.
    has_known_schema: bool = False
    of_unknown_schemas: set[tuple[int, int]] = Field(default_factory=set)

    def note_fields(self, batch: TextBatch, options: ReadOptions) -> None:
        """A message may leave a key out, but not every message. CSV rows are checked singly."""
        wanted = [name for name in options.matcher.needed if name not in self.fields]
        if not wanted or batch.reading != READING:
            return
        if batch.changes is not None:
            self._note_columns_of_events(batch, wanted)
            return
        self.fields.update(name for name in wanted if batch.values[name].count())
        if self.fields.issuperset(wanted):
            return
        whole = batch.originals(pl.int_range(batch.places.height, dtype=pl.UInt32, eager=True))
        texts = pl.concat([whole, pl.Series(list(map(json.loads, batch.damaged["record"])), dtype=pl.String)])
        found = extract(texts, options)
        self.fields.update(found.seen)
        if len(found.refused) < len(texts):
            split = pl.concat([batch.places[SPLIT], batch.damaged[SPLIT]])[0]
            self.lacking.update({name: split for name in wanted if name not in found.seen})
            others = [key for keys, _ in found.extra for key in keys]
            self.other_keys.update(others[: max(0, _MOST_OTHER_KEYS - len(self.other_keys))])

    def _note_columns_of_events(self, batch: TextBatch, wanted: list[str]) -> None:
        """An event that lacks one is a bad record, so any that has a row has them all."""
        assert batch.changes is not None
        if batch.changes[OPERATION].is_in(OPERATIONS_WITH_A_ROW).any():
            self.fields.update(wanted)
        said = batch.damaged.filter(code="missing_column").group_by("message").agg(pl.col(SPLIT).min())
        splits = dict(said.iter_rows())
        self.lacking.update({name: splits[text] for name in wanted if (text := describe_missing([name])) in splits})

    def note_schemas(self, *, any_known: bool, unknown: pl.DataFrame) -> None:
        if any_known:
            self.has_known_schema = True
        self.of_unknown_schemas.update(unknown.select(SPLIT, LINE).head(2).iter_rows())


def batch_faults(sightings: Iterable[Sightings]) -> dict[int, str]:
    """By split. Takes those of every task."""
    total = Sightings()
    for one in sightings:
        total.fields.update(one.fields)
        total.lacking.update(one.lacking)
        total.other_keys.update(one.other_keys)
        total.has_known_schema |= one.has_known_schema
        total.of_unknown_schemas.update(one.of_unknown_schemas)
    faults = {}
    if missing := [name for name in total.lacking if name not in total.fields]:
        split = min(total.lacking[name] for name in missing)
        faults[split] = f"in every message of this batch, {describe_missing(missing, sorted(total.other_keys))}"
    # One such message alone is a stray, and must not stop its topic.
    if len(total.of_unknown_schemas) > 1 and not total.has_known_schema:
        faults[min(total.of_unknown_schemas)[0]] = (
            "the schema registry knows the schema of no message in this batch. Check schema_registry.url. "
            "If that is right, run again once a valid message has come."
        )
    return faults
