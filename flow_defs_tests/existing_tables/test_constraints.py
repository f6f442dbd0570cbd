"""A record that a constraint refuses is a bad record."""

import psycopg
import pytest

from flow_defs_tests.changes.events import UNAVAILABLE, event, lines

PEOPLE = {"id": "int", "email": "string", "age": "int", "team": "int"}
TABLES = """CREATE TABLE team (id int PRIMARY KEY); INSERT INTO team VALUES (1);
    CREATE TABLE t (id int PRIMARY KEY, email varchar(20) NOT NULL, age int CHECK (100 / age > 0),
        team int REFERENCES team);
    CREATE UNIQUE INDEX ON t (lower(email)); INSERT INTO t VALUES (99, 'secret-taken', 1, 1)"""
RECORDS = """id,email,age,team
1,secret-a,1,1
2,,1,1
3,secret-c,200,1
4,secret-d,0,1
5,Secret-Taken,1,7
6,secret-f,1,7
7,SECRET-A,1,1
8,secret-f,,
9,secret-taken,1,1
"""


@pytest.mark.parametrize("granted", ["t", "t, team"])
def test_refused_records_have_their_lines_and_are_replayed(dba, box, granted):
    dba.make(TABLES, granted)
    dba.feed(PEOPLE, ["id"])
    dba.load(RECORDS)
    assert dba("SELECT id FROM t ORDER BY 1") == [(1,), (8,), (99,)]
    assert dba.refused() == [
        (3, "email", "null_value"),
        (4, "age", "check_violation"),
        (5, "age", "check_violation"),
        (6, "team", "foreign_key_violation"),
        (7, "team", "foreign_key_violation"),
        (8, "email", "unique_violation"),
        (10, "email", "unique_violation"),
    ]
    assert {error["file"] for error in box.errors("p")} == {"p/00.csv"}
    dba("INSERT INTO team VALUES (7)")
    mended = {"2": {"email": "b"}, "3": {"age": "5"}, "4": {"age": "5"}, "7": {"email": "g"}, "9": {"email": "i"}}
    box.replay_with("p", lambda record: record | mended.get(record["id"], {}))
    assert [code for _, _, code in dba.refused()] == ["unique_violation"] * 2
    box.replay_with("p", lambda record: record | {"email": record["id"]})
    assert (dba("SELECT count(*) FROM t"), dba.refused()) == ([(10,)], [])


def test_in_strict_mode_the_run_fails_with_the_line_and_no_value(dba, box):
    dba.make(TABLES)
    dba.feed(PEOPLE, ["id"], mode="strict")
    dba.deliver(RECORDS)
    outcome = box.flow("run", "p")
    shown = outcome.out + outcome.err
    assert (outcome.status, dba("SELECT id FROM t"), box.statuses("p")) == (1, [(99,)], {"00.csv": "failed"})
    assert "p/00.csv line 3" in shown and "secret" not in shown.lower() and "Traceback" not in shown


def test_a_managed_table_that_has_gained_constraints(box, database_url):
    box.on_postgres(database_url).target("t", PEOPLE, ["id"])
    box.pipeline(
        "p", PEOPLE, {"target": "t", "map": {"id": "id", "age": "age"}}, runtime={"errors": {"mode": "forgiving"}}
    )
    box.put("p/1.csv", "id,email,age,team\n1,,1,\n")
    box.load("p")
    with psycopg.connect(database_url) as connection:
        connection.execute("ALTER TABLE t ADD CHECK (age < 9), ADD UNIQUE (age), ALTER team SET DEFAULT 4")
    box.put("p/2.csv", "id,email,age,team\n2,,1,\n3,,9,\n4,,2,\n")
    box.load("p")
    assert box.rows("t") == [(1, None, 1, None), (4, None, 2, 4)]
    assert [(error["line"], error["code"]) for error in box.errors("p")] == [
        (2, "unique_violation"),
        (3, "check_violation"),
    ]


@pytest.mark.parametrize("deferrable", ["", "DEFERRABLE"])
def test_a_row_may_take_a_unique_value_that_another_gives_up(dba, deferrable):
    dba.make(f"""CREATE TABLE t (id int PRIMARY KEY, seat int UNIQUE {deferrable});
        INSERT INTO t SELECT n, n FROM unnest('{{1, 2, 3, 11, 12, 21, 22, 23}}'::int[]) n""")
    dba.feed({"id": "int", "seat": "int"}, ["id"])
    dba.load("id,seat\n0,1\n1,2\n2,3\n3,4\n11,12\n12,11\n21,22\n22,23\n23,23\n")
    swapped = [(11, 12), (12, 11)] if deferrable else [(11, 11), (12, 12)]
    moved, stuck = [(0, 1), (1, 2), (2, 3), (3, 4)], [(21, 21), (22, 22), (23, 23)]
    assert dba("SELECT * FROM t ORDER BY id") == moved + swapped + stuck
    assert [line for line, _, _ in dba.refused()] == ([8, 9] if deferrable else [6, 7, 8, 9])


def test_foreign_keys_within_a_load(dba, box):
    dba.make(
        """CREATE TABLE team (team varchar(3) PRIMARY KEY); INSERT INTO team VALUES ('old');
        CREATE TABLE t (id int PRIMARY KEY, team text REFERENCES team, boss int REFERENCES t);
        INSERT INTO t VALUES (1, 'old', NULL)""",
        "t, team",
    )
    columns = {"id": "int", "team": "string", "boss": "int"}
    box.target("t", columns, ["id"]).target("team", {"team": "string"}, ["team"])
    box.pipeline("p", columns, ["t", "team"], runtime={"errors": {"mode": "forgiving"}})
    dba.load("id,team,boss\n1,a,2\n2,b,\n3,long,2\n4,c,3\n5,d,4\n")
    assert (box.rows("t"), box.rows("team")) == ([(1, "a", 2), (2, "b", None)], [("a",), ("b",), ("old",)])
    assert [(line, field) for line, field, _ in dba.refused()] == [(4, "team"), (5, "boss"), (6, "boss")]


def test_change_events_with_refusals_deletes_a_replay_and_a_history(dba, box):
    dba.make(f"""CREATE TABLE t (row_id serial PRIMARY KEY, id int UNIQUE, name varchar(3) UNIQUE, note text);
        INSERT INTO t (id, name) VALUES (NULL, 'app'), (50, 'own');
        CREATE TABLE visit (person int REFERENCES t (id)); GRANT CREATE ON SCHEMA public TO {dba.role}""")
    dba.feed({"id": "int", "name": "string", "note": "string"}, ["id"], source={"envelope": "debezium"})
    box.configure(targets=box.settings["targets"] | {"h": {"kind": "history", "of": "t", "system": "dw"}})

    def change(op, position, key, name=None, note=None):
        return event(op, position, {"id": key, "name": name, "note": note})

    dba.load(lines(change("c", 1, 1, "a", "big"), change("c", 2, 2, "b"), change("c", 3, 3, "c")), "jsonl")
    dba("INSERT INTO visit VALUES (2)")
    later = [change("u", 4, 1, "long", UNAVAILABLE), change("d", 5, 2), change("d", 6, 3), change("c", 7, 4, "c")]
    dba.load(lines(*later, change("c", 8, 5, "long", "big"), change("u", 9, 5, "e", UNAVAILABLE)), "jsonl")
    others = [(50, "own", None), (None, "app", None)]
    assert box.rows("t") == [(1, "a", "big"), (2, "b", None), (4, "c", None), *others]
    assert [(line, field) for line, field, _ in dba.refused()] == [(1, "name"), (2, "id"), (5, "name"), (6, "note")]

    dba("DELETE FROM visit; ALTER TABLE t ALTER name TYPE varchar(4)")
    box.ask("replay", "p")
    assert (box.rows("t"), dba.refused()) == ([(1, "long", "big"), (4, "c", None), (5, "e", "big"), *others], [])
    versions = "SELECT id, name, extract(epoch FROM valid_from), extract(epoch FROM valid_to) FROM h"
    assert dba(f"{versions} WHERE id < 50 ORDER BY 1, 3") == [
        (1, "a", 1, 4),
        (1, "long", 4, None),
        (2, "b", 2, 5),
        (3, "c", 3, 6),
        (4, "c", 7, None),
        (5, "long", 8, 9),
        (5, "e", 9, None),
    ]


def test_a_snapshot_keeps_the_row_of_a_refused_record(dba, box):
    dba.make(
        "CREATE TABLE t (id int PRIMARY KEY, site text, name varchar(3) UNIQUE); INSERT INTO t VALUES (9, 'b', 'z')"
    )
    dba.feed({"id": "int", "site": "string", "name": "string"}, ["id"], {"mode": "snapshot", "scope": ["site"]})
    dba.load("id,site,name\n1,a,x\n2,a,y\n")
    dba.load("id,site,name\n1,a,long\n3,a,y\n4,a,x\n5,a,z\n")
    assert box.rows("t") == [(1, "a", "x"), (3, "a", "y"), (9, "b", "z")]
    assert [line for line, _, _ in dba.refused()] == [2, 4, 5]


def test_a_replayed_record_keeps_its_place_among_defaults_and_explicit_nulls(dba, box):
    dba.make("CREATE TABLE t (id int PRIMARY KEY, name varchar(3), note text DEFAULT 'none', size int DEFAULT 7)")
    columns = {"id": "int", "name": "string", "note": "string", "size": "int"}
    dba.feed(columns, ["id"], schema={name: {"type": kind, "optional": True} for name, kind in columns.items()})
    dba.load('{"id": 1, "name": "long"}\n{"id": 2, "name": "long", "size": 1}\n', "jsonl")
    dba.load('{"id": 1, "note": null}\n{"id": 2, "name": "b"}\n', "jsonl")
    dba("ALTER TABLE t ALTER name TYPE text")
    box.ask("replay", "p")
    assert box.rows("t") == [(1, "long", None, 7), (2, "b", "none", 1)]


def trigger(body, when="INSERT OR UPDATE OR DELETE"):
    return f"""CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; RETURN coalesce(NEW, OLD); END$$;
        CREATE TRIGGER f BEFORE {when} ON t FOR EACH ROW EXECUTE FUNCTION f()"""


PLAIN = "CREATE TABLE t (id int PRIMARY KEY, name text"
ONLY_A_WRITE_SHOWS = {
    "raise": (
        f"{PLAIN}); " + trigger("IF NEW.name = 'secret' THEN RAISE 'not %', NEW.name; END IF"),
        "refused_by_table",
    ),
    "skip": (f"{PLAIN}); " + trigger("IF NEW.name = 'secret' THEN RETURN NULL; END IF"), "refused_by_table"),
    "index": (f"{PLAIN}); CREATE INDEX ON t ((name::int))", "refused_by_table"),
    "exclusion": (f"{PLAIN}, EXCLUDE USING hash ((id % 3) WITH =))", "exclusion_violation"),
    "partition": (
        f"{PLAIN}) PARTITION BY LIST (id); CREATE TABLE a PARTITION OF t FOR VALUES IN (1, 2)",
        "check_violation",
    ),
}


@pytest.mark.parametrize("key", [None, ["id"]])
@pytest.mark.parametrize("case", ONLY_A_WRITE_SHOWS)
def test_what_only_a_write_shows_is_a_bad_record_without_the_servers_words(dba, box, case, key):
    definition, code = ONLY_A_WRITE_SHOWS[case]
    dba.make(definition)
    dba.feed({"id": "int", "name": "string"}, key)
    result = dba.load("id,name\n1,1\n4,secret\n2,2\n")
    assert (box.rows("t"), dba.refused()) == ([(1, "1"), (2, "2")], [(3, None, code)])
    assert "secret" not in result.model_dump_json() + box.errors("p")[0]["message"]


def test_updates_and_deletes_that_row_security_hides_are_bad_records(dba, box):
    dba.make(f"""{PLAIN}); INSERT INTO t VALUES (1, 'theirs'), (2, 'theirs'), (3, 'ours'), (4, 'ours');
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY a ON t FOR SELECT USING (true);
        CREATE POLICY b ON t FOR UPDATE USING (id > 2); CREATE POLICY c ON t FOR DELETE USING (id > 2)""")
    dba.feed({"id": "int", "name": "string"}, ["id"], {"delete_when": "name = 'gone'"})
    dba.load("id,name\n1,new\n2,gone\n3,new\n4,gone\n")
    assert box.rows("t") == [(1, "theirs"), (2, "theirs"), (3, "new")]
    assert dba.refused() == [(2, None, "refused_by_table"), (3, None, "refused_by_table")]


@pytest.mark.parametrize("rule", ["CASCADE", "SET NULL", "RESTRICT"])
def test_a_row_gets_its_new_parent_before_the_old_one_goes(dba, box, rule):
    dba.make(f"""CREATE TABLE t (id int PRIMARY KEY, boss int REFERENCES t ON DELETE {rule}, theirs text);
        INSERT INTO t VALUES (1, NULL, 'a'), (2, 1, 'b'), (3, 2, 'c')""")
    dba.feed({"id": "int", "boss": "int"}, ["id"], {"mode": "snapshot"}, target={"sole_writer": True})
    dba.load("id,boss\n2,4\n3,2\n4,\n")
    assert dba("SELECT * FROM t ORDER BY 1") == [(2, 4, "b"), (3, 2, "c"), (4, None, None)]


def test_a_delete_that_its_own_table_refers_to_is_a_bad_record(dba, box):
    dba.make("CREATE TABLE t (id int PRIMARY KEY, boss int REFERENCES t); INSERT INTO t VALUES (1, NULL), (2, 1)")
    dba.feed({"id": "int", "boss": "int"}, ["id"], {"delete_when": "boss = 0"})
    dba.load("id,boss\n1,0\n3,2\n")
    assert (box.column("t", "id"), dba.refused()) == ([1, 2, 3], [(2, None, "foreign_key_violation")])
