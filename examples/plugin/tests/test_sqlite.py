import sqlite3
from contextlib import closing

import pytest

from flow_defs.testing import Sandbox, SourceContract

SOURCE = {"type": "sqlite", "database": "shop.db", "table": "orders", "cursor": "id"}


def execute(box, statement, *rows):
    with closing(sqlite3.connect(box.root / "shop.db")) as connection, connection:
        for row in rows or [()]:
            connection.execute(statement, row)


class TestSqlite(SourceContract):
    def create_source(self, box):
        execute(box, "CREATE TABLE orders (id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT, n TEXT)")
        return SOURCE

    def send(self, box, records):
        execute(box, "INSERT INTO orders (key, n) VALUES (?, ?)", *((record["key"], record["n"]) for record in records))


@pytest.fixture
def shop(tmp_path):
    box = Sandbox(tmp_path).target("t", {"n": "int"})
    box.pipeline("p", {"n": "int"}, "t", source=SOURCE)
    execute(box, "CREATE TABLE orders (id, n)")
    execute(box, "INSERT INTO orders VALUES (10, 1), (20, 2), (30, 3)")
    return box


def test_a_missing_type_is_named(shop):
    shop.pipeline("p", {"n": "int"}, "t", source={"database": "shop.db", "table": "orders"})
    assert "`database` is for a source with `type: sqlite`" in shop.cli("validate").err


@pytest.mark.parametrize("cursor", ["30", "NULL", "'x'", "35.5"])
def test_a_cursor_that_could_lose_a_row_is_refused(shop, cursor):
    execute(shop, f"INSERT INTO orders VALUES ({cursor}, 4)")
    assert "different whole number" in shop.run("p").error


@pytest.mark.parametrize(("answer", "expected"), [("same", [1, 2, 3, 5]), ("other", [1, 1, 2, 2, 3, 3, 4, 5])])
def test_a_row_behind_the_cursor_stops_the_pipeline_until_the_operator_answers(shop, answer, expected):
    shop.load("p")
    execute(shop, "INSERT INTO orders VALUES (15, 4), (40, 5)")
    assert "more records up to the cursor 30" in shop.run("p").error
    shop.ask("recover", "p", "--replaced", answer)
    shop.load_all("p")
    assert shop.column("t", "n") == expected


@pytest.mark.parametrize(
    "changes",
    [
        ["DELETE FROM orders", "INSERT INTO orders VALUES (10, 7), (40, 8)"],
        ["DELETE FROM orders WHERE id = 10", "INSERT INTO orders VALUES (25, 7), (40, 8)"],
        ["UPDATE orders SET n = n + 10"],
        ["DELETE FROM orders WHERE id = 30"],
    ],
)
def test_a_table_that_is_no_longer_what_was_read_stops_the_pipeline(shop, changes):
    shop.load("p")
    for change in changes:
        execute(shop, change)
        result = shop.run("p")
    assert "--replaced same" in result.error
    assert "--replaced same" in shop.cli("recover", "p").err


def test_ordinary_changes_do_not(shop):
    shop.load("p")
    shop.pipeline("p", {"n": "int"}, "t", source=SOURCE | {"database": "./shop.db"})
    execute(shop, "UPDATE orders SET n = 33 WHERE id = 30")
    execute(shop, "ALTER TABLE orders ADD photo DEFAULT x'ff'")
    execute(shop, "INSERT INTO orders (id, n) VALUES (40, 4)")
    shop.load("p")
    assert shop.column("t", "n") == [1, 2, 3, 4]


def test_rows_that_go_between_planning_and_reading_are_not_passed_over(shop):
    result = shop.run_with_pause("p", lambda: execute(shop, "DELETE FROM orders WHERE id = 20"))
    assert ("gave 2 records, but had 3" in result.error, shop.rows("t")) == (True, [])


def test_a_reload_says_what_is_gone(shop):
    shop.load("p")
    execute(shop, "DELETE FROM orders WHERE id = 20")
    shop.drop("t")
    shop.ask("recover", "p")
    assert "has 2 records where the load that t lost had 3" in shop.run("p").error
    shop.ask("recover", "p", "--accept-gap")
    shop.load_all("p")
    assert shop.column("t", "n") == [1, 3]


@pytest.mark.parametrize(("key", "fault"), [("database", "outage"), ("table", "call"), ("cursor", "call")])
def test_a_wrong_name_is_named(shop, key, fault):
    shop.pipeline("p", {"n": "int"}, "t", source=SOURCE | {key: "absent"})
    result = shop.run("p", "errors.write_retries=0")
    assert (result.fault, "absent" in result.error) == (fault, True)


@pytest.mark.parametrize("value", ["x'ff'", "CAST(x'ff' AS TEXT)"])
def test_a_value_that_is_no_text_or_number_is_a_bad_record(shop, value):
    execute(shop, f"INSERT INTO orders VALUES (40, {value})")
    shop.load("p", "errors.mode=forgiving")
    assert [(error["line"], error["code"]) for error in shop.errors("p")] == [(40, "unreadable_value")]
    assert shop.ask("replay", "p", "--set", "errors.mode=forgiving")["records_rejected"] == 1
