"""With many error records alike, exports and replays take quick paths."""

import csv
import json


def test_an_export_has_every_cell_and_a_replay_every_value(box):
    columns = {"id": "int", "n": "decimal(9,2)", "note": "string"}
    box.target("t", columns).pipeline("p", columns | {"n": {"type": "decimal(9,2)", "max": "1"}}, "t")
    notes = ["=1+1", "'quoted", 'a "b"\nc', "é\\", None]
    lines = [f'{{"id": {n}, "n": 1.10, "note": {json.dumps(notes[n % 5])}, "Other": true}}' for n in range(500)]
    lines[7], lines[9] = '{"note": {"a": [1.50]}, "id": 7, "n": 1.10}', "{broken"
    box.put("p/a.jsonl", "\n".join(lines))
    box.load("p", "errors.mode=forgiving")
    assert box.cli("errors", "p", "--export", box.root / "e.csv").status == 0
    with (box.root / "e.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    cells = [(row["line"], row["record.n"], row["record.note"], row["record.Other"], row["record"]) for row in rows]
    expected = [(str(n + 1), "1.10", ["'=1+1", "''quoted", *notes[2:4], ""][n % 5], "true", "") for n in range(500)]
    expected[7], expected[9] = ("8", "1.10", '{"a":[1.50]}', "", ""), ("10", "", "", "", "{broken")
    assert cells == expected
    box.pipeline("p", columns, "t")
    box.ask("replay", "p", "--set", "errors.mode=forgiving")
    loaded = dict(box.rows("t", "id", "note"))
    assert loaded == {n: notes[n % 5] for n in range(500) if n != 9} | {7: '{"a": [1.50]}'}
    assert [error["line"] for error in box.errors("p")] == [10]
