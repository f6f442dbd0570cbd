"""PostgreSQL tables that others replicate, empty, restore, edit and lock, also behind a pooler."""

import json
from contextlib import contextmanager

import psycopg
import pytest
from sqlalchemy import delete

from flow_defs.ledger import tables
from flow_defs.ledger.database import Database
from flow_defs_tests.servers.processes import wait_until

ROW = {"id": "int", "name": "string"}


@pytest.fixture
def loaded(box, database_url):
    box.on_postgres(database_url).target("t", ROW).pipeline("p", ROW, "t")
    for number in (1, 2):
        assert deliver(box, number).status == "succeeded"
    return box


def deliver(box, number):
    box.put(f"p/{number}.csv", f"id,name\n{number},x\n")
    return box.run("p")


def catch_up(box):
    """What a table lacks is loaded in a run of its own."""
    box.load("p")
    box.run("p")


def sql(box, statement, url=None):
    with psycopg.connect(url or box.settings["systems"]["dw"]["url"], autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def subscription(box, old, new):
    sql(box, "CREATE PUBLICATION everything FOR ALL TABLES", old)
    # Within one server, a subscription cannot make its own slot.
    slot = new.rpartition("/")[2]
    sql(box, f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')", old)
    sql(box, f"CREATE SUBSCRIPTION {slot} CONNECTION '{old}' PUBLICATION everything WITH (create_slot = false)", new)
    try:
        yield
    finally:
        sql(box, f"DROP SUBSCRIPTION {slot}", new)


def test_a_database_that_was_moved_by_logical_replication_goes_on(loaded, postgres):
    old, new = loaded.settings["systems"]["dw"]["url"], postgres.new_database()
    for table in ("t", "_flow_commits"):
        query = f"""SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
                    FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0"""
        sql(loaded, f"CREATE TABLE {table} ({sql(loaded, query)[0][0]})", new)
    with subscription(loaded, old, new):
        deliver(loaded, 3)
        for query in ("SELECT count(*) FROM t", "SELECT count(*) FROM _flow_commits"):
            wait_until(lambda query=query: sql(loaded, query, new) == sql(loaded, query), "the replica to catch up")
    loaded.system("dw", type="postgres", url=new)
    assert loaded.ask("recover", "p")["done"] == []
    assert deliver(loaded, 4).status == "succeeded"
    assert loaded.column("t", "id") == [1, 2, 3, 4]


@pytest.mark.parametrize("emptying", ["TRUNCATE t", "DELETE FROM t"])
@pytest.mark.parametrize(("answer", "ids"), [((), [1, 2, 3]), (("--replaced", "same"), [3])])
def test_an_emptied_table_is_noticed(loaded, emptying, answer, ids):
    sql(loaded, emptying)
    assert "flow recover p" in deliver(loaded, 3).error
    loaded.ask("recover", "p", *answer)
    catch_up(loaded)
    assert loaded.column("t", "id") == ids


@pytest.mark.parametrize("emptying", ["TRUNCATE t", "DELETE FROM t"])
def test_a_restore_of_the_data_alone_is_noticed(loaded, emptying):
    sql(loaded, "CREATE TABLE dump AS TABLE t")
    deliver(loaded, 3)
    sql(loaded, f"{emptying}; INSERT INTO t TABLE dump")
    assert "was restored" in deliver(loaded, 4).error
    loaded.ask("recover", "p")
    catch_up(loaded)
    assert loaded.column("t", "id") == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("mishap", "name"),
    [
        ("TRUNCATE t; INSERT INTO t TABLE dump", "new"),
        ("DELETE FROM t; INSERT INTO t TABLE dump", "new"),
        ("UPDATE t SET name = 'edited' WHERE id = 2", "edited"),
    ],
)
def test_a_restore_that_undoes_only_updates_is_told_from_an_edit(box, database_url, mishap, name):
    box.on_postgres(database_url).target("t", ROW, ["id"]).pipeline("p", ROW, "t")
    box.put("p/a.csv", "id,name\n1,old\n2,old\n")
    box.load("p")
    sql(box, "CREATE TABLE dump AS TABLE t")
    box.put("p/b.csv", "id,name\n2,new\n")
    box.load("p")
    sql(box, mishap)
    box.ask("recover", "p")
    box.run("p")
    assert box.rows("t") == [(1, "old"), (2, name)]


def test_a_restore_to_more_rows_is_noticed(box, database_url):
    box.on_postgres(database_url).target("t", ROW)
    box.pipeline("p", ROW, {"target": "t", "mode": "overwrite"}, source={"read": "incremental"})
    box.put("p/0.csv", "id,name\n7,x\n8,x\n")
    box.load("p")
    sql(box, "CREATE TABLE dump AS TABLE t")
    deliver(box, 1)
    sql(box, "DELETE FROM t; INSERT INTO t TABLE dump")
    box.ask("recover", "p")
    box.load("p")
    assert box.column("t", "id") == [1]


@pytest.mark.parametrize("is_large", [False, True])
def test_a_load_that_changed_nothing_does_not_vouch_for_the_one_before(box, database_url, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr("flow_defs.targets.postgres.evidence._SMALL_TABLE_BYTES", 0)
    box.on_postgres(database_url).target("t", ROW, ["id"]).pipeline("p", ROW, "t")
    box.put("p/a.csv", "id,name\n" + "".join(f"{number},old\n" for number in range(9)))
    box.load("p")
    sql(box, "CREATE TABLE dump AS TABLE t")
    for name, rows in {"b": "8,new\n9,new\n", "c": "1,old\n"}.items():
        box.put(f"p/{name}.csv", f"id,name\n{rows}")
        box.load("p")
    sql(box, "TRUNCATE t; INSERT INTO t TABLE dump")
    box.ask("recover", "p")
    catch_up(box)
    assert box.rows("t")[-2:] == [(8, "new"), (9, "new")]


def test_edits_that_leave_an_earlier_count_are_no_proof_of_a_restore(loaded):
    deliver(loaded, 3)
    sql(loaded, "DELETE FROM t WHERE id = 1; UPDATE t SET name = 'y' WHERE id = 3")
    assert "Nobody can tell" in loaded.cli("recover", "p").err


def test_a_backup_that_turns_up_after_a_recovery_doubles_nothing(loaded):
    sql(loaded, "CREATE TABLE dump AS TABLE t")
    deliver(loaded, 3)
    sql(loaded, "TRUNCATE t")
    loaded.ask("recover", "p")
    sql(loaded, "INSERT INTO t TABLE dump")
    assert "has loads back" in loaded.run("p").error


def test_the_operators_word_holds_when_another_pipeline_loads(loaded):
    loaded.pipeline("q", ROW, "t")
    sql(loaded, "TRUNCATE t")
    for number in (10, 11):
        loaded.put(f"q/{number}.csv", f"id,name\n{number},x\n")
        assert loaded.run("q").status == "succeeded"
        if number == 10:
            loaded.ask("recover", "p", "--replaced", "same")
        assert deliver(loaded, number - 7).error is None
    assert loaded.column("t", "id") == [3, 4, 10, 11]


@pytest.mark.parametrize(("rows_since", "answer"), [("", "same"), ("UPDATE t SET id = 0 WHERE id = 2", "earlier")])
def test_markers_that_are_older_than_the_rows_are_asked_about(loaded, rows_since, answer):
    sql(loaded, f"DELETE FROM _flow_commits WHERE version = 2; {rows_since}")
    assert f"--replaced {answer}" in loaded.cli("recover", "p").err
    loaded.ask("recover", "p", "--replaced", answer)
    loaded.run("p")
    assert loaded.column("t", "id") == [0] * bool(rows_since) + [1, 2]


def test_rows_that_no_load_left_are_asked_about(loaded):
    sql(loaded, "TRUNCATE t; INSERT INTO t VALUES (7, 'y')")
    assert "Nobody can tell" in deliver(loaded, 3).error
    assert "--replaced other" in loaded.cli("recover", "p").err
    loaded.ask("recover", "p", "--replaced", "other")
    catch_up(loaded)
    assert loaded.column("t", "id") == [1, 2, 3, 7]


@pytest.mark.parametrize(
    ("edit", "ids"),
    [
        ("DELETE FROM t WHERE id = 1", [2, 3]),
        ("UPDATE t SET name = 'y'", [1, 2, 3]),
        ("INSERT INTO t VALUES (7, 'y')", [1, 2, 3, 7]),
        ("VACUUM FULL t", [1, 2, 3]),
        ("CREATE INDEX i ON t (id DESC); CLUSTER t USING i", [1, 2, 3]),
    ],
)
def test_ordinary_work_on_a_table_stops_no_load(loaded, edit, ids):
    sql(loaded, edit)
    assert deliver(loaded, 3).error is None
    assert loaded.column("t", "id") == ids


def test_an_ordinary_load_changes_no_definition(loaded):
    sql(
        loaded,
        """CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no DDL'; END $$;
           CREATE EVENT TRIGGER frozen ON ddl_command_start EXECUTE FUNCTION refuse()""",
    )
    assert deliver(loaded, 3).error is None


def test_a_failed_run_leaves_nothing_on_a_table_that_someone_else_made(box, database_url):
    box.on_postgres(database_url).target("t", ROW).pipeline("p", ROW, "t")
    sql(box, "CREATE TABLE t (id bigint CONSTRAINT small CHECK (id < 5), name text)")
    assert deliver(box, 7).status == "failed"
    assert sql(box, "SELECT conname FROM pg_constraint WHERE conrelid = 't'::regclass") == [("small",)]


def test_a_new_column_does_not_wait_for_a_long_query(loaded):
    loaded.target("t", ROW | {"added": "int"})
    loaded.put("p/3.csv", "id,name\n3,x\n")
    with psycopg.connect(loaded.settings["systems"]["dw"]["url"]) as reader:
        reader.execute("SET idle_in_transaction_session_timeout = '60s'; SELECT * FROM t")
        assert "another transaction" in loaded.run("p", "errors.write_retries=0").error
    loaded.load("p")
    assert loaded.column("t", "id") == [1, 2, 3]


def test_a_table_as_the_first_release_left_it_goes_on(loaded):
    [(table_id,)] = sql(loaded, "SELECT DISTINCT table_id FROM _flow_commits")
    sql(
        loaded,
        f"""DELETE FROM _flow_commits WHERE version = 0; ALTER TABLE _flow_commits DROP evidence, DROP undone_at;
            ALTER TABLE t ADD CONSTRAINT flow_defs_stamp CHECK (true);
            COMMENT ON CONSTRAINT flow_defs_stamp ON t IS '{json.dumps({"id": table_id, "version": 2})}'""",
    )
    assert loaded.ask("recover", "p")["done"] == []
    for number in (3, 4):
        assert deliver(loaded, number).error is None
    assert loaded.column("t", "id") == [1, 2, 3, 4]


def test_the_ledger_and_the_targets_work_behind_a_pooler(box, pooled_url):
    box.configure(state=pooled_url).on_postgres(pooled_url)
    box.target("t", ROW).target("latest", ROW, ["name"]).pipeline("p", ROW, ["t", "latest"])
    for number in range(3):
        for file in range(8):
            box.put(f"p/{number}{file}.csv", f"id,name\n{number}{file},x\n")
        box.load("p", "chunking.records=1")
    assert (len(box.rows("t")), box.rows("latest")) == (24, [(27, "x")])


def test_the_ledger_prepares_no_statement_however_often_it_comes(pooled_url):
    """Any read makes the driver forget what it has counted, so only a row of writes shows this."""
    database = Database(pooled_url)
    for _ in range(20):
        database.execute(delete(tables.errors))
    assert database.rows(tables.errors.select()) == []
    database.close()
