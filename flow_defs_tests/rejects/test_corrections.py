"""A corrected export may differ from its error records only where they were at fault."""

import json

import pytest

SCHEMA = {"id": "int", "price": "string", "at": "string", "n": {"type": "int", "aliases": ["Count"]}, "day": "date"}
COLUMNS = {"id": "int", "price": "string", "at": "string", "n": "int", "day": "date"}
FORGIVING = {"errors": {"mode": "forgiving"}}


def exported(box, name, *changes):
    file = box.root / name
    box.cli("errors", "p", "--export", file)
    text = file.read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return box.write(name, text)


@pytest.mark.parametrize("name", ["fix.csv", "fix.jsonl"])
@pytest.mark.parametrize(("changes", "kept"), [("faulty", ("1.10", "10:00:59.5")), ("all", ("1.1", "10:00"))])
def test_other_differences_are_listed_and_refused_until_it_is_said_which_to_take(box, name, changes, kept):
    box.target("t", COLUMNS).pipeline("p", SCHEMA, "t", runtime=FORGIVING)
    box.put("p/a.csv", "id,price,at,Count,day\n1,1.10,10:00:59.5,two,never\n")
    box.load("p")
    export = exported(box, name, ('"two"', '"2"'), ("never", "2026-01-31"), ("1.10", "1.1"), ("10:00:59.5", "10:00"))
    refused = box.cli("replay", "p", export)
    assert (refused.status, box.rows("t"), "--changes" in refused.err) == (2, [], True)
    assert [line.split(":")[0].strip() for line in refused.err.splitlines()[1:-1]] == ["record.at", "record.price"]
    box.ask("replay", "p", export, "--changes", changes)
    assert box.rows("t", "price", "at", "n") == [(*kept, 2)]


def test_a_fault_further_on_is_traced_to_the_values_that_it_was_made_from(box):
    schema = {
        "id": "int",
        "Net Sum": {"type": "int", "path": "order.net"},
        "note": {"type": "json", "path": "order.note"},
    }
    output = {"target": "t", "map": {"id": "id", "share": "part", "note": "note"}}
    box.target("t", {"id": "int", "share": "int", "note": "json"})
    box.pipeline("p", schema, output, steps=[{"map": {"part": '"Net Sum" / 2'}}], runtime=FORGIVING)
    box.put("p/a.jsonl", '{"id": 1, "order": {"net": 707, "note": [1.10]}}\n')
    box.load("p")
    assert (
        "record.order.note.0" in box.cli("replay", "p", exported(box, "a.csv", ("707,", "8,"), ("1.10]", "1.1]"))).err
    )
    box.ask("replay", "p", exported(box, "a.csv", ("707,", "8,")))
    assert [(share, json.loads(note, parse_float=str)) for _, share, note in box.rows("t")] == [(4, ["1.10"])]


def test_changes_needs_an_export(box):
    box.target("t", COLUMNS).pipeline("p", SCHEMA, "t")
    assert box.cli("replay", "p", "--changes", "all").status == 2


@pytest.mark.parametrize("corrected", [[0, 1], [0], [1]])
def test_a_recovery_gives_each_delivery_of_one_name_its_own_correction(box, corrected):
    box.target("t", {"id": "int"}).pipeline(
        "p", {"id": "int"}, "t", runtime=FORGIVING | {"after": {"action": "archive"}}
    )
    for number in (1, 2):
        box.put("p/a.csv", f"id\n{number}\nx\n")
        box.load("p")
    lines = exported(box, "fix.jsonl").read_text().splitlines()
    box.write("fix.jsonl", "\n".join(lines[index].replace('"x"', f'"10{index}"') for index in corrected))
    box.ask("replay", "p", box.root / "fix.jsonl")
    expected = ([1, 2, *(100 + index for index in corrected)], 2 - len(corrected))
    assert (box.column("t", "id"), len(box.errors("p"))) == expected
    box.drop("t")
    box.ask("recover", "p")
    box.load_all("p")
    assert (box.column("t", "id"), len(box.errors("p"))) == expected
