"""A role with grants only loads a table beside other applications, in each write mode, with kills."""

import pytest

from flow_defs.testing.kills import kill_at

COLUMNS = {"code": "int", "round": "int", "site": "string"}
TABLE = """CREATE TABLE t (id serial PRIMARY KEY, code int UNIQUE, round smallint CHECK (round < 99), site varchar(4),
    owner text NOT NULL DEFAULT 'flow')"""
BOUNDARIES = ["journal written", "decided", "first target committed"]
ALL, LAST = range(3), [2]


@pytest.mark.parametrize(
    ("key", "output", "rounds"),
    [
        (None, {"mode": "append"}, ALL),
        (None, {"mode": "overwrite_partitions", "partition_columns": ["site"]}, LAST),
        (None, {"mode": "overwrite"}, LAST),
        (["code"], {"mode": "upsert"}, ALL),
        (["code"], {"mode": "insert"}, ALL),
        (["code"], {"mode": "snapshot", "scope": ["site"]}, LAST),
        (["code"], {"mode": "overwrite"}, LAST),
    ],
    ids=lambda value: value["mode"] if isinstance(value, dict) else "",
)
def test_each_mode_survives_kills_and_changes_no_definition(dba, box, key, output, rounds):
    dba.make(TABLE)
    before, is_alone = dba.definitions(), output["mode"] == "overwrite"
    dba.feed(COLUMNS, key, output, target={"sole_writer": is_alone}, source={"read": "incremental"})
    for number, boundary in enumerate(BOUNDARIES):
        dba.deliver(f"code,round,site\n{number},{number},ours\n{10 + number},99,ours\n")
        kill_at(box, "p", boundary)
        if not is_alone:
            dba(f"INSERT INTO t (code, site, owner) VALUES ({100 + number}, 'app', 'app')")
        box.load_all("p")
    assert dba("SELECT code, round FROM t WHERE owner = 'flow' ORDER BY 1") == [(number, number) for number in rounds]
    assert dba("SELECT count(*) FROM t WHERE owner = 'app'") == [(0 if is_alone else 3,)]
    assert dba.refused() == [(3, "round", "check_violation")] * 3
    assert dba.definitions() == before


def test_what_others_do_to_rows_is_no_loss_but_a_truncate_is(dba, box):
    dba.make(TABLE)
    dba.feed(COLUMNS)
    dba.load("code,round,site\n1,1,a\n2,1,a\n")
    dba("DELETE FROM t WHERE code = 1; UPDATE t SET site = 'b'; ALTER TABLE t ADD more point")
    dba.load("code,round,site\n3,1,a\n")
    dba("INSERT INTO t (code) VALUES (9)")
    dba("VACUUM FULL t")
    dba.load("code,round,site\n4,1,a\n")
    assert box.column("t", "code") == [2, 3, 4, 9]
    dba("TRUNCATE t")
    dba.deliver("code,round,site\n5,1,a\n")
    assert "flow recover" in box.run("p").error
    box.ask("recover", "p")
    box.load_all("p")
    assert box.column("t", "code") == [1, 2, 3, 4, 5]


def test_a_decided_upsert_keeps_what_another_wrote_meanwhile(dba, box):
    dba.make(TABLE + "; INSERT INTO t (code, site) VALUES (1, 'old')")
    dba.feed(COLUMNS, ["code"], schema={"code": "int", "round": "int", "site": {"type": "string", "optional": True}})
    dba.deliver("code,round\n1,5\n2,5\n")
    kill_at(box, "p", "decided")
    dba("UPDATE t SET site = 'new'; INSERT INTO t (code, site) VALUES (2, 'app')")
    box.load_all("p")
    assert box.rows("t") == [(1, 5, "new"), (2, 5, "app")]


def test_a_partitioned_table(dba, box):
    dba.make("""CREATE TABLE t (code int PRIMARY KEY, round int CHECK (round < 99), site text)
        PARTITION BY RANGE (code);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (5); CREATE TABLE rest PARTITION OF t DEFAULT""")
    dba.feed(COLUMNS, ["code"])
    dba.load("code,round,site\n1,1,a\n7,1,a\n")
    dba.load("code,round,site\n1,2,a\n7,99,a\n8,2,a\n")
    assert (box.rows("t"), len(dba.refused())) == ([(1, 2, "a"), (7, 1, "a"), (8, 2, "a")], 1)


def test_a_database_that_is_down_fails_no_file(dba, box):
    dba.make(TABLE)
    dba.feed(COLUMNS, ["code"])
    dba.deliver("code,round,site\n1,1,a\n")
    sessions = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{dba.role}'"
    result = box.run_with_pause("p", lambda: dba(f"ALTER ROLE {dba.role} NOLOGIN") or dba(sessions))
    assert (result.status, result.fault, box.errors("p")) == ("failed", "outage", [])
    assert box.statuses("p") == {"00.csv": "pending"}
    dba(f"ALTER ROLE {dba.role} LOGIN")
    box.load("p")
    assert box.rows("t") == [(1, 1, "a")]


@pytest.mark.parametrize(
    ("output", "source"),
    [
        ({"mode": "overwrite"}, {"read": "full"}),
        ({"mode": "snapshot"}, {}),
        ({}, {"envelope": "debezium", "truncates": "apply"}),
    ],
)
def test_a_mode_that_would_delete_the_rows_of_others_is_refused(box, output, source):
    box.on_postgres("postgresql://127.0.0.1:1/none").target("t", COLUMNS, ["code"], managed=False)
    box.pipeline("p", COLUMNS, {"target": "t", **output}, source=source)
    outcome = box.cli("validate")
    assert outcome.status and "would also delete the rows that others put in 't'" in outcome.out + outcome.err
    assert box.target("t", COLUMNS, ["code"], managed=False, sole_writer=True).cli("validate").status == 0


def test_so_is_deleting_the_existing_data(box):
    box.on_postgres("postgresql://127.0.0.1:1/none").target("t", COLUMNS, managed=False).pipeline("p", COLUMNS, "t")
    outcome = box.cli("run", "p", "--set", "reprocess.existing_data=delete", "--set", "reprocess.reset=true")
    assert outcome.status and "sole_writer" in outcome.err
