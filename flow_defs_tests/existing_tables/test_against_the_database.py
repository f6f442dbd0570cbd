"""Random records: the load succeeds, and the table is what the records that were not refused make of it."""

import json
import os
import random

import pytest

TABLE = """CREATE TABLE team (id int PRIMARY KEY); INSERT INTO team VALUES (1), (2), (3);
    CREATE TABLE t (id int PRIMARY KEY, seat int UNIQUE, low int NOT NULL DEFAULT 2, high int DEFAULT 7,
        team int REFERENCES team, CHECK (low < high), UNIQUE (team, low));
    CREATE TABLE visit (person int REFERENCES t)"""
DEFAULTS = {"seat": None, "low": 2, "high": 7, "team": None}
CHOICES = {"seat": range(12), "low": [None, *range(6)], "high": [None, *range(3, 9)], "team": [None, 1, 2, 3, 4]}


def some_record(chance, mode):
    record = {name: chance.choice(values) for name, values in CHOICES.items() if chance.random() < 0.6}
    return {"id": chance.randrange(10), "gone": mode == "upsert" and chance.random() < 0.15, **record}


def played(rows, records, refused_lines, mode):
    """An overwrite keeps the stored row of a refused record."""
    held = {records[line - 1]["id"] for line in refused_lines}
    rows = {key: row for key, row in rows.items() if mode == "upsert" or key in held}
    for line, record in enumerate(records, 1):
        if line in refused_lines:
            continue
        earlier = rows.pop(record["id"], DEFAULTS)
        if not record["gone"]:
            base = DEFAULTS if mode == "overwrite" else earlier
            rows[record["id"]] = base | {name: record[name] for name in DEFAULTS if name in record}
    return rows


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLOW_SEEDS", 1))))
@pytest.mark.parametrize("mode", ["upsert", "overwrite"])
def test_random_records(dba, box, mode, seed):
    chance, rows = random.Random(seed), {}
    dba.make(TABLE, chance.choice(["t", "t, team"]))
    schema = {"id": "int", "gone": "bool"} | {name: {"type": "int", "optional": True} for name in DEFAULTS}
    output = {"mode": mode} | ({"delete_when": "gone"} if mode == "upsert" else {})
    more = {"target": {"sole_writer": True}, "source": {"read": "incremental"}}
    dba.feed(dict.fromkeys(["id", *DEFAULTS], "int"), ["id"], output, schema, **more)
    for number in range(4):
        records = [some_record(chance, mode) for _ in range(16)]
        dba.load("".join(f"{json.dumps(record)}\n" for record in records), "jsonl")
        refused = {error["line"] for error in box.errors("p") if error["file"] == f"p/{number:02}.jsonl"}
        rows = played(rows, records, refused, mode)
        assert {row.pop("id"): row for row in box.records("t")} == rows
        if mode == "upsert":
            dba("INSERT INTO visit SELECT min(id) FROM t")
