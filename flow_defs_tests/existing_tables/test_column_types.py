"""A value is stored as it came, or its record is bad. A column that a record says nothing of keeps its default."""

import json

# The column's type, the declared one, a value with the text that is stored for it, and values with their refusals.
TYPES = [
    ("smallint", "int", ("-32768", "-32768"), {"32768": "out_of_range"}),
    ("integer", "int", ("2147483647", "2147483647"), {"-2147483649": "out_of_range"}),
    ("bigint", "decimal(22,1)", ("7.0", "7"), {"7.5": "inexact", "9223372036854775808": "out_of_range"}),
    ("varchar(3)", "string", ("äö ", "äö "), {"abcd": "too_long", "abc ": "too_long"}),
    ("char(3)", "string", ("ab", "ab"), {"abcd": "too_long", "ab ": "inexact"}),
    ("numeric(4,2)", "decimal(9,3)", ("99.990", "99.99"), {"1.005": "inexact", "100": "out_of_range"}),
    ("numeric", "decimal(9,3)", ("1.005", "1.005"), {}),
    ("real", "float", ("0.1", "0.1"), {"16777217": "inexact", "1e39": "out_of_range", "1e-50": "out_of_range"}),
    (
        "timestamp(0)",
        "timestamp",
        ("2026-01-31T12:00:00+02:00", "2026-01-31 10:00:00"),
        {"2026-01-31T10:00:00.5Z": "inexact"},
    ),
    ("timestamptz(3)", "timestamp", ("2026-01-31T10:00:00.5Z", "2026-01-31 19:00:00.5+09"), {}),
    ("uuid", "string", ("A" * 32, "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"), {"nonsense": "invalid_value"}),
    ("json", "json", ({"b": 1, "a": 2}, '{"b": 1, "a": 2}'), {}),
    ("jsonb", "json", ({"b": 1, "a": 2}, '{"a": 2, "b": 1}'), {}),
    ("mood", "string", ("glad", "glad"), {"Glad": "invalid_value"}),
    ("zip", "string", ("01301", "01301"), {"0130x": "check_violation", "013011": "too_long"}),
    ("time", "string", ("10:00:00", "10:00:00"), {"25:00:00": "invalid_value", "10:00": "inexact"}),
]


def test_each_type_takes_a_value_exactly_or_refuses_it(dba, box):
    names = [f"c{index}" for index in range(len(TYPES))]
    dba.make(f"""CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN zip varchar(5) CHECK (VALUE ~ '^\\d+$');
        CREATE TABLE t (id int PRIMARY KEY, {", ".join(f"c{i} {row[0]}" for i, row in enumerate(TYPES))});
        ALTER ROLE {dba.role} SET TimeZone = 'America/Denver'; SET TimeZone = 'Asia/Tokyo'""")
    columns = {"id": "int"} | {name: row[1] for name, row in zip(names, TYPES, strict=True)}
    box.target("t", columns, ["id"])
    runtime = {"errors": {"mode": "forgiving"}, "content": {"trim": False}}
    box.pipeline("p", {name: {"type": kind, "optional": True} for name, kind in columns.items()}, "t", runtime=runtime)
    good = {name: row[2][0] for name, row in zip(names, TYPES, strict=True)}
    bad = [(name, value, code) for name, row in zip(names, TYPES, strict=True) for value, code in row[3].items()]
    records = [good] + [good | {name: value} for name, value, _ in bad]
    dba.load("".join(json.dumps({"id": n, **record}) + "\n" for n, record in enumerate(records)), "jsonl")
    assert dba.refused() == [(line, name, code) for line, (name, _, code) in enumerate(bad, 2)]
    stored = f"SELECT {', '.join(f'{name}::text' for name in names)} FROM t"
    assert dba(stored) == [tuple(row[2][1] for row in TYPES)]
    # These read the stored row in its declared types, and write it back.
    dba.load('{"id": 0, "c0": 1}\n{"id": 0, "c0": -32768}\n', "jsonl")
    assert dba(stored) == [tuple(row[2][1] for row in TYPES)]
    assert box.cli("query", "SELECT * FROM t").status == 0


def test_jsonb_drops_no_repeated_key(dba):
    dba.make("CREATE TABLE t (doc jsonb)")
    dba.feed({"doc": "json"})
    dba.load('{"doc": {"a": "x\\"y"}}\n{"doc": {"a": 1, "a": 2}}\n{"doc": ["\\u0000"]}\n', "jsonl")
    assert (dba("SELECT * FROM t"), [line for line, _, _ in dba.refused()]) == ([({"a": 'x"y'},)], [2, 3])


def test_columns_that_a_record_says_nothing_of_keep_their_defaults_and_values(dba):
    dba.make("""CREATE TABLE t (id serial PRIMARY KEY, ticket int GENERATED ALWAYS AS IDENTITY (START 50),
        code text UNIQUE NOT NULL, state text NOT NULL DEFAULT 'new', note text DEFAULT 'none',
        owner text DEFAULT 'dba',
        loud text GENERATED ALWAYS AS (upper(state)) STORED CHECK (loud <> 'BAD'))""")
    optional = {"type": "string", "optional": True}
    schema = {"code": "string", "state": optional, "note": optional}
    dba.feed(dict.fromkeys(schema, "string"), ["code"], schema=schema)
    dba.load('{"code": "a"}\n{"code": "b", "note": null, "state": "old"}\n{"code": "c", "state": "bad"}\n', "jsonl")
    dba("UPDATE t SET owner = 'app', note = 'seen' WHERE code = 'a'")
    dba.load('{"code": "a", "state": "done"}\n{"code": "b"}\n{"code": "d"}\n{"code": "e", "state": null}\n', "jsonl")
    assert dba("SELECT * FROM t ORDER BY code") == [
        (1, 50, "a", "done", "seen", "app", "DONE"),
        (2, 51, "b", "old", None, "dba", "OLD"),
        (3, 52, "d", "new", "none", "dba", "NEW"),
    ]
    assert dba.refused() == [(3, "loud", "check_violation"), (4, "state", "null_value")]


def test_a_dataset_keeps_defaults_and_any_name_stays_a_name(dba):
    table, column = '"My ""T"" 100%"', '"it\'s 5%"'
    dba.make(
        f"CREATE TABLE {table} (id serial, {column} varchar(2) UNIQUE, found int DEFAULT 7, b int DEFAULT 8)", table
    )
    schema = {"it's 5%": "string", "found": {"type": "int", "optional": True}}
    dba.feed({"it's 5%": "string", "found": "int"}, schema=schema, target={"table": 'My "T" 100%'})
    dba.deliver("it's 5%,found\nx,\ny,1\nlong,1\n")
    dba.load("it's 5%\nz\nx\n")
    assert dba(f"SELECT * FROM {table} ORDER BY id") == [(1, "x", None, 8), (2, "y", 1, 8), (3, "z", 7, 8)]
    assert [code for _, _, code in dba.refused()] == ["unique_violation", "too_long"]
