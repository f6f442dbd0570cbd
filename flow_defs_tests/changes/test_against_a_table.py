"""Random changes to a table, delivered late, twice and in any grouping, against that table."""

import json
import random
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flow_defs.formats.changes.values import decoders_by_schema
from flow_defs.spec.fields import SchemaField
from flow_defs_tests.changes.events import UNAVAILABLE, event, lines, unscaled

COLUMNS = {"id": "int", "name": "string", "note": "string"}


def changes(draw):
    """The events, the table after them, and each key's versions."""
    events, table, versions = [], {}, []
    for lsn in range(1, 40):
        key, before = draw.randrange(5), dict(table)
        row = {"id": key, "name": f"name {lsn}", "note": f"note {lsn}"}
        if draw.random() < 0.05:
            table.clear()
            events.append(event("t", lsn))
        elif key in table and draw.random() < 0.3:
            del table[key]
            events.append(event("d", lsn, {"id": key, "name": None, "note": None}))
        elif key in table and draw.random() < 0.5:
            table[key] = (key, row["name"], table[key][2])
            events.append(event("u", lsn, row | {"note": UNAVAILABLE}))
        else:
            events.append(event("u" if key in table else "c", lsn, row))
            table[key] = tuple(row.values())
        for version in versions:
            version[-1] = version[-1] or (lsn if table.get(version[0]) != before.get(version[0]) else None)
        versions += [[*values, lsn, None] for key, values in table.items() if values != before.get(key)]
    return events, sorted(table.values()), sorted(map(tuple, versions))


@pytest.mark.parametrize("seed", range(6))
def test_the_entity_and_its_history_equal_the_table(box, seed):
    draw, has_history = random.Random(seed), seed % 2
    events, table, versions = changes(draw)
    box.target("t", COLUMNS, ["id"])
    if has_history:
        box.configure(targets=box.settings["targets"] | {"h": {"kind": "history", "of": "t"}})
    box.pipeline("p", COLUMNS, "t", source={"envelope": "debezium", "truncates": "apply"})
    # As in a topic: each key's events are in order, but one partition may lag, and any stretch may come again.
    partitions = [
        [one for one in events if (one["after"] or one["before"] or {"id": 0})["id"] % 2 == n] for n in (0, 1)
    ]
    read, number = [0, 0], 0
    while read != list(map(len, partitions)):
        batch = []
        for index, partition in enumerate(partitions):
            start = draw.randint(0, read[index]) if draw.random() < 0.3 else read[index]
            read[index] = min(len(partition), read[index] + draw.randrange(10))
            batch += partition[start : read[index]]
        if batch:
            box.put(f"p/{(number := number + 1):03}.jsonl", lines(*batch))
            box.load("p")
    assert box.rows("t") == table
    if has_history:
        found = [
            (*values, start.timestamp(), end and end.timestamp())
            for *values, start, end in box.rows("h", *COLUMNS, "valid_from", "valid_to")
        ]
        assert sorted(found) == versions


@given(st.lists(st.tuples(st.integers(1 - 10**38, 10**38 - 1), st.integers(-5, 40)), min_size=1))
def test_a_decimal_is_decoded_exactly(numbers):
    _, decode = decoders_by_schema({"name": "VariableScaleDecimal"}, SchemaField(type="string"))
    texts = pl.Series([json.dumps({"scale": scale, "value": unscaled(number)}) for number, scale in numbers])
    assert list(map(Decimal, decode(texts))) == [Decimal(f"{number}e{-scale}") for number, scale in numbers]
