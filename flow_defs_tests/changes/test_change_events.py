import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from flow_defs_tests.changes.events import DECIMAL, UNAVAILABLE, event, lines, unscaled, with_schema
from flow_defs_tests.topics import Topics

COLUMNS = {"id": "int", "name": "string", "note": "string"}
FORGIVING = {"errors": {"mode": "forgiving"}}


def row(key, name=None, note=None):
    return {"id": key, "name": name, "note": note}


def feed(box, schema=COLUMNS, source=None, output="t", columns=None, **more):
    types = columns or {name: kind if isinstance(kind, str) else kind["type"] for name, kind in schema.items()}
    box.target("t", types, ["id"])
    box.pipeline("p", schema, output, source={"envelope": "debezium", **(source or {})}, **more)
    return box


def send(box, *events):
    box.put(f"p/{len(box.listing('inbox')):03}.jsonl", lines(*events))
    return box.run("p")


def codes(box):
    return [(error["line"], error["code"]) for error in box.errors("p")]


@pytest.mark.parametrize("copies", [1, 250])
def test_values_are_decoded_by_each_events_own_schema(box, copies):
    types = {"amount": "decimal(12,3)", "any": "decimal(38,10)", "day": "date", "ms": "timestamp", "us": "timestamp"}
    feed(box, {"id": "int", **types, "clock": "string", "doc": "json", "text": "string"})
    values = {"amount": unscaled(-1234), "any": {"scale": 7, "value": unscaled(10**25 + 1)}, "day": -1, "ms": -1}
    values |= {"us": 1769853600000001, "clock": 3_723_500_000, "doc": '{"a": 1.10}', "text": " NULL "}
    about = {"any": {"name": "io.debezium.data.VariableScaleDecimal"}, "day": "Date", "clock": "MicroTime", "doc": {}}
    first = about | {"amount": DECIMAL, "ms": "Timestamp", "us": "MicroTimestamp"}
    altered = about | {
        "amount": DECIMAL | {"parameters": {"scale": "3"}},
        "ms": "MicroTimestamp",
        "us": "NanoTimestamp",
    }
    events = [with_schema(event("c", 1, {"id": 1, **values}), **first)] * copies
    events += [with_schema(event("c", 2, {"id": 2, **values, "us": 1769853600000001000}), **altered)] * copies
    assert send(box, *events).status == "succeeded"
    same = (Decimal("1000000000000000000.0000001"), date(1969, 12, 31))
    rest = (datetime(2026, 1, 31, 10, 0, 0, 1, UTC), "01:02:03.5", '{"a": 1.10}', " NULL ")
    assert box.rows("t") == [
        (1, Decimal("-12.34"), *same, datetime(1969, 12, 31, 23, 59, 59, 999_000, UTC), *rest),
        (2, Decimal("-1.234"), *same, datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC), *rest),
    ]


def test_a_json_field_has_the_decoded_values(box):
    feed(box, {"id": "int", **dict.fromkeys(("one", "some", "days", "any"), "json")}, runtime=FORGIVING)
    kinds = {"some": DECIMAL, "days": {"name": "io.debezium.time.Date"}}
    kinds["any"] = {"name": "io.debezium.data.VariableScaleDecimal"}
    schema = {name: {"type": "array", "items": items} for name, items in kinds.items()}
    values = {"one": unscaled(-1234), "some": [unscaled(5), None, unscaled(2**24 - 1)], "days": [-1, None]}
    values["any"] = [{"scale": 1, "value": unscaled(15)}, {"scale": -2, "value": unscaled(0)}]
    rows = [values, {"one": 1.5, "some": [], "days": None, "any": [None]}, values | {"some": ["no base64"]}]
    send(box, *(with_schema(event("c", n, {"id": n, **one}), one=DECIMAL, **schema) for n, one in enumerate(rows)))
    assert box.rows("t") == [
        (0, "-12.34", "[0.05,null,167772.15]", '["1969-12-31",null]', "[1.5,0]"),
        (1, "1.5", "[]", None, "[null]"),
    ]
    assert codes(box) == [(3, "unreadable_value")]


def test_without_a_schema_the_format_must_say_how(box):
    schema = {"id": "int", "amount": {"type": "decimal(12,2)"}, "day": {"type": "date"}}
    feed(box, schema, runtime=FORGIVING)
    rows = [("+y4=", None), ("1234", None), (None, 20484), ("12.34", None)]
    send(box, *(event("c", n, {"id": n, "amount": amount, "day": day}) for n, (amount, day) in enumerate(rows)))
    assert (box.rows("t"), len(box.errors("p"))) == ([(3, Decimal("12.34"), None)], 3)
    schema["amount"]["format"], schema["day"]["format"] = "base64", "epoch_days"
    feed(box, schema, runtime=FORGIVING).ask("replay", "p")
    assert box.rows("t")[:3] == [
        (0, Decimal("-12.34"), None),
        (1, Decimal("-26588.24"), None),
        (2, None, date(2026, 1, 31)),
    ]


@pytest.mark.parametrize(
    "positions",
    [
        [9, 10, 2**36],
        [{"lsn": 50}, {"lsn": 40, "sequence": '["60","40"]'}, {"lsn": 70, "sequence": '[null,"70"]'}],
        [{"file": f"bin.{file}", "pos": pos, "row": row} for file, pos, row in [(9, 900, 2), (9, 900, 10), (10, 4, 0)]],
        [
            {"commit_lsn": f"0000002a:00000758:000{commit}", "change_lsn": change, "event_serial_no": serial}
            for commit, change, serial in [
                (5, None, None),
                ("a", "0000002a:00000758:0003", 2),
                ("b", "00000001:00000001:0001", 1),
            ]
        ],
    ],
    ids=["postgresql", "open during the snapshot", "mysql", "sql server"],
)
@pytest.mark.parametrize("at_once", [True, False])
def test_the_log_position_is_the_order(box, positions, at_once):
    events = [event(op, position, row(1, name)) for op, position, name in zip("ruu", positions, "abc", strict=True)]
    feed(box)
    for batches, name in (([events[1], events[0]], "b"), ([events[2], *events[:2]], "c")):
        for batch in [batches] if at_once else [[one] for one in batches]:
            box.put(f"p/{len(box.listing('inbox'))}.jsonl", lines(*batch) + "\n" * len(box.listing("inbox")))
            box.load("p")
        assert box.rows("t") == [row_of(1, name)]


def row_of(key, name=None, note=None):
    return key, name, note


def test_a_delete_needs_only_its_key_and_outlives_a_redelivery(box):
    schema = COLUMNS | {"name": {"type": "string", "required": True}}
    feed(box, schema, steps=[{"filter": "name <> ''"}], output={"target": "t", "filter": "note IS NOT NULL"})
    created = [event("c", number, row(number, "Ana", "x")) for number in (1, 2, 3)]
    send(box, *created)
    deletes = [event("d", 5, row(1, "")), {"key": {"id": 2}, "value": event("d", 6)}, {"key": {"id": 2}, "value": None}]
    assert send(box, *deletes).outputs["t"]["deleted"] == 2
    assert (send(box, *created[:2]).status, box.column("t", "id")) == ("succeeded", [3])


def test_a_filter_on_the_operation_keeps_deleted_rows_and_a_dataset_has_every_event(box):
    box.target("log", {"id": "int", "name": "string", "_op": "string", "_committed_at": "timestamp"})
    feed(box, output=[{"target": "t", "filter": "_op <> 'd'"}, {"target": "log"}])
    send(box, event("c", 1, row(1, "Ana")), event("d", 2, row(1, "Ana")))
    assert box.rows("t") == [row_of(1, "Ana")]
    assert box.rows("log") == [(1, "Ana", op, datetime.fromtimestamp(n, UTC)) for n, op in ((1, "c"), (2, "d"))]


@pytest.mark.parametrize("at_once", [True, False])
def test_a_placeholder_leaves_the_earlier_value_and_is_bad_without_one(box, at_once):
    output = {"target": "t", "map": {"id": "id", "name": "name", "note": "coalesce(upper(note), 'none')"}}
    feed(box, output=output, runtime=FORGIVING)
    events = [event("c", 1, row(1, "a", "long")), event("u", 2, row(1, "b", UNAVAILABLE))]
    events += [event("c", 3, row(2, "a", "long")), event("u", 4, row(2, "b", UNAVAILABLE)), event("d", 5, row(2))]
    bad = [event("c", 6, row(2, "c", UNAVAILABLE)), event("u", 7, row(3, "c", UNAVAILABLE))]
    for batch in [events + bad] if at_once else [[one] for one in events + bad]:
        send(box, *batch)
    send(box, events[1], events[3])
    assert (box.rows("t"), [code for _, code in codes(box)]) == ([row_of(1, "b", "LONG")], ["unavailable_value"] * 2)
    box.replay_with("p", lambda record: record | {"after": record["after"] | {"note": "found"}})
    assert box.rows("t", "id", "note") == [(1, "LONG"), (2, "FOUND"), (3, "FOUND")]


@pytest.mark.parametrize(("truncates", "left"), [("apply", [3, 4]), ("skip", [1, 2, 3, 4, 5])])
def test_a_truncate_fails_until_it_is_said_what_it_means(box, truncates, left):
    feed(box, runtime=FORGIVING)
    send(box, event("c", 1, row(1)), event("c", 20, row(3)))
    failed = send(box, event("c", 2, row(2)), event("t", 10), event("c", 11, row(4)))
    assert ("001.jsonl line 2: The source table was truncated" in failed.error, box.column("t", "id")) == (True, [1, 3])
    feed(box, source={"truncates": truncates}, runtime=FORGIVING).load("p")
    send(box, event("c", 3, row(5)))
    send(box, event("t", 10))
    assert box.column("t", "id") == left


def test_a_history_goes_by_commit_times_but_never_against_the_log(box):
    feed(box).configure(targets=box.settings["targets"] | {"h": {"kind": "history", "of": "t"}})
    send(box, event("r", 1, row(1, "a"), time=50), event("u", 4, row(1, "d"), time=70))
    send(box, event("u", 2, row(1, "b"), time=40), event("u", 3, row(1, "c"), time=60), event("d", 5, row(1), time=80))
    send(box, event("r", 1, row(1, "a"), time=50))
    versions = [
        (name, start.timestamp(), end.timestamp())
        for name, start, end in box.rows("h", "name", "valid_from", "valid_to")
    ]
    assert (box.rows("t"), versions) == ([], [("b", 50, 60), ("c", 60, 70), ("d", 70, 80)])


def test_a_row_of_an_incremental_snapshot_follows_what_came_before_it(box):
    feed(box)
    send(box, event("c", 5, row(1, "a")), event("r", None, row(1, "b"), snapshot="incremental"))
    assert box.column("t", "name") == ["b"]
    send(box, event("u", 6, row(1, "c")))
    assert box.column("t", "name") == ["c"]


def test_what_is_no_event_is_one_bad_record(box):
    feed(box, runtime=FORGIVING)
    renamed = event("u", 3, {"id": 2, "full_name": "Bo", "note": None})
    good = lines(event("c", 1, row(1)), row(7), event("c", None, row(8)), renamed, event("m", 4), event("u", 5))
    box.put("p/a.txt", good + json.dumps(with_schema(event("c", 6, row(9))))[:-20] + "\n[]\n")
    box.load("p")
    expected = ["no_change_event", "no_log_position", "missing_column", *["no_change_event"] * 2, "invalid_json"]
    assert (box.column("t", "id"), codes(box)) == ([1], list(enumerate([*expected, "not_an_object"], 2)))
    feed(box, COLUMNS | {"name": {"type": "string", "aliases": ["full_name"]}}, runtime=FORGIVING).ask("replay", "p")
    assert (box.rows("t"), len(box.errors("p"))) == ([row_of(1), row_of(2, "Bo")], 6)


def test_a_sensitive_column_is_masked_inside_the_event(box):
    feed(box, COLUMNS | {"note": {"type": "string", "sensitive": True}}, runtime=FORGIVING)
    send(box, with_schema(event("c", 1, row("x", "Ana", "private"))), event("c", 2, row(2, "Bo", "private")))
    shown = box.cli("errors", "p", "--json").out + box.cli("preview", "p").out
    assert ("private" in shown, "Ana" in shown, "Bo" in shown) == (False, True, True)


def test_a_topic_with_keys_and_tombstones(box, kafka):
    bus = Topics(box, kafka)
    feed(box, source={"system": "bus", "topics": [bus.new()]})
    bus.send(bus.last, [with_schema(event("c", number, row(number))) for number in (1, 2, 3)])
    key = json.dumps({"schema": {}, "payload": {"id": 2}})
    bus.send(bus.last, [(key, event("d", 7)), (key, None), ("Struct{id=3}", event("d", 8, row(3)))], 1)
    assert (box.load("p").records_read, box.column("t", "id")) == (5, [1])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"output": {"target": "t", "mode": "snapshot"}}, "change events are upserted"),
        ({"steps": [{"sql": "FROM input"}]}, "does not go with explode, sql or python"),
        ({"runtime": {"errors": {"record": "current"}}}, "kept as it was read"),
        ({"source": {"envelope": None, "truncates": "skip"}}, "`truncates` goes with"),
    ],
)
def test_what_does_not_go_with_it(box, change, words):
    assert words in feed(box, **change).cli("validate").err


def test_a_changed_key_takes_its_large_value_along(box):
    def moved(lsn, old, new):
        return event("d", lsn, row(old)), event("c", lsn, row(new, "a", UNAVAILABLE))

    feed(box)
    send(box, event("c", 1, row(1, "a", "one")), event("c", 2, row(2, "a", "two")))
    moves = [*moved(3, 1, 11), event("u", 4, row(2, "a", "new")), *moved(5, 2, 1), *moved(6, 1, 12), *moved(7, 11, 2)]
    for events in (moves, moves[:2], moves[3:]):
        assert send(box, *events).status == "succeeded"
        assert box.rows("t") == [row_of(2, "a", "one"), row_of(12, "a", "new")]
    assert "REPLICA IDENTITY FULL" in send(box, *moved(8, 99, 13)).error


@pytest.mark.parametrize("in_a_step", [True, False])
def test_what_is_made_of_a_placeholder_and_another_field_is_unknown(box, in_a_step):
    mixed = {"note": "name || note"}
    feed(box, steps=[{"map": mixed}]) if in_a_step else feed(box, output={"target": "t", "map": {"id": "id"} | mixed})
    send(box, event("c", 1, row(1, "a", "long")))
    assert "placeholder" in send(box, event("u", 2, row(1, "b", UNAVAILABLE))).error


def test_a_truncate_in_the_first_load(box):
    feed(box, source={"truncates": "apply"})
    send(box, event("c", 1, row(1)), event("t", 2), event("c", 3, row(5)))
    assert box.column("t", "id") == [5]


def test_a_truncate_among_the_events_of_several_tables_is_refused(box):
    feed(box, source={"truncates": "apply"}, runtime=FORGIVING)
    send(box, event("c", 1, row(1), table="ours"), event("t", 2, table="other"))
    assert (box.column("t", "id"), codes(box)) == ([1], [(2, "several_tables")])


@pytest.mark.parametrize("is_one_load", [False, True])
def test_a_row_of_an_incremental_snapshot_that_comes_again_changes_nothing(box, is_one_load):
    feed(box)
    read = [event("r", None, row(key, "old"), snapshot="incremental", time=1) for key in (1, 2)]
    loads = [read, [event("u", 6, row(1, "new")), event("d", 7, row(2))], read[::-1]]
    for events in [[one for load in loads for one in load]] if is_one_load else loads:
        send(box, *events)
    assert box.rows("t") == [row_of(1, "new")]
    send(box, event("r", None, row(1, "old"), snapshot="incremental", time=9))
    assert box.rows("t") == [row_of(1, "old")]


@pytest.mark.parametrize("has_whole_rows", [False, True])
def test_a_target_with_another_key_than_the_source(box, kafka, has_whole_rows):
    bus = Topics(box, kafka)
    feed(box, source={"system": "bus", "topics": [bus.new()]}, runtime=FORGIVING).target("t", COLUMNS, ["name"])

    def update(position, before, after):
        return event("u", position, after) | {"before": before if has_whole_rows else None}

    events = [event("c", key, row(key, name)) for key, name in enumerate("abc", 1)]
    events += [update(4, row(1, "a"), row(1, "a", "x")), update(5, row(2, "b"), row(2, "z"))]
    events += [event("d", 6, row(3, "c" if has_whole_rows else ""))]
    bus.send(bus.last, [(json.dumps({"id": (one["after"] or one["before"])["id"]}), one) for one in events])
    box.load("p")
    expected = [(1, "a", "x"), row_of(2, "b")] if has_whole_rows else [row_of(1, "a"), row_of(2, "b"), row_of(3, "c")]
    assert box.rows("t") == expected
    assert [error["code"] for error in box.errors("p")] == ["other_key"] * (1 if has_whole_rows else 3)


def test_a_column_that_every_event_of_a_batch_lacks_fails_the_run(box, kafka):
    bus = Topics(box, kafka)
    feed(box, source={"system": "bus", "topics": [bus.new()]}, runtime=FORGIVING)
    bus.send(bus.last, [event("c", key, {"id": key, "full_name": "Bo", "note": None}) for key in (1, 2)])
    result = box.run("p")
    assert result.status == "failed" and "in every message" in result.error and "name" in result.error


def test_a_frame_with_a_guid_and_no_registry_fails_the_run(box, kafka):
    bus = Topics(box, kafka)
    feed(box, source={"system": "bus", "topics": [bus.new()]}, runtime=FORGIVING)
    bus.send(bus.last, [b"\1" + bytes(range(16)) + b"{}"])
    assert "schema_registry" in box.run("p").error
