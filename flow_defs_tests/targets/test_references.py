import json

import psycopg
import pytest

PERSON = {"id": "string"}
VISIT = {"id": "string", "person_id": "string"}


@pytest.fixture
def domain(anywhere):
    anywhere.target("person", PERSON, ["id"]).target("visit", VISIT, ["id"], references={"person_id": "person"})
    link = {"person_id": "person", "visit_id": "visit"}
    anywhere.target("attended", dict.fromkeys(link, "string"), list(link), kind="relation", references=link)
    anywhere.pipeline("people", PERSON, "person")
    attended = {
        "target": "attended",
        "filter": "person_id IS NOT NULL",
        "map": {"person_id": "person_id", "visit_id": "id"},
    }
    anywhere.pipeline("visits", VISIT, [attended, "visit"])
    anywhere.put("people/a.csv", "id\nana\nolu\n")
    anywhere.load("people")
    return anywhere


def test_an_orphan_reaches_no_output_and_lands_once_it_has_a_parent(domain):
    domain.put("visits/a.csv", "id,person_id\n1,ana\n2,nobody\n3,\n")
    assert domain.load("visits", "errors.mode=forgiving").records_rejected == 1
    assert (domain.rows("visit"), domain.rows("attended")) == ([("1", "ana"), ("3", None)], [("ana", "1")])
    [error] = domain.errors("visits")
    assert (error["line"], error["field"], error["code"]) == (3, "person_id", "orphan_reference")
    assert error["record"] == {"id": "2", "person_id": "nobody"}
    domain.put("people/b.csv", "id\nnobody\n")
    domain.load("people")
    domain.load("visits", "reprocess.replay=true")
    assert domain.rows("attended") == [("ana", "1"), ("nobody", "2")]


def test_a_file_that_failed_only_for_orphans_waits_for_their_target(domain):
    domain.put("visits/early.csv", "id,person_id\n1,li\n")
    domain.put("visits/bad.csv", "id,person_id\n2,li\n,ana\n")
    assert "visits/early.csv line 2, person_id: No person" in domain.run("visits").error
    domain.put("people/b.csv", "id\nli\n")
    domain.load("people")
    assert domain.statuses("visits") == {"early.csv": "pending", "bad.csv": "failed"}


def test_inline_mode_nulls_an_orphan_foreign_key(domain):
    domain.pipeline("visits", VISIT, "visit", runtime={"errors": {"mode": "inline"}})
    domain.put("visits/a.csv", "id,person_id\n1,nobody\n2,ana\n")
    assert domain.load("visits").records_flagged == 1
    first, second = domain.ask("query", "SELECT * FROM visit ORDER BY id")
    assert (first["person_id"], first["_errors"][0]["code"], second["_errors"]) == (None, "orphan_reference", None)


@pytest.mark.parametrize(("people", "kept"), [("olu\n", ["olu"]), ("", [])])
def test_an_overwrite_leaves_no_dangling_reference(domain, people, kept):
    domain.put("visits/a.csv", "id,person_id\n1,ana\n2,olu\n")
    domain.load("visits")
    output = {"target": "person", "mode": "overwrite"}
    domain.pipeline("people", PERSON, output, source={"read": "incremental"})
    domain.put("people/b.csv", f"id\n{people}")
    assert "dependents: clear" in domain.run("people").error
    assert domain.column("person", "id") == ["ana", "olu"]
    domain.pipeline("people", PERSON, output | {"dependents": "clear"}, source={"read": "incremental"})
    domain.load("people")
    assert domain.column("person", "id") == domain.column("attended", "person_id") == kept
    assert domain.rows("visit") == [("1", None), ("2", "olu" if kept else None)]


def test_rejecting_a_record_takes_those_that_refer_to_it(anywhere):
    columns = {"id": "int", "boss": "int"}
    anywhere.target("staff", columns, ["id"], references={"boss": "staff"}).pipeline("p", columns, "staff")
    anywhere.put("p/a.csv", "id,boss\n1,2\n2,\n3,99\n4,3\n5,4\n")
    assert anywhere.load("p", "errors.mode=forgiving").records_rejected == 3
    assert anywhere.rows("staff") == [(1, 2), (2, None)]


def test_a_dataset_and_its_entity_come_from_one_exploded_record(anywhere):
    anywhere.target("invoice", {"id": "int"}, ["id"])
    anywhere.target(
        "line", {"invoice_id": "int", "n": "int", "amount": "decimal(20,2)"}, references={"invoice_id": "invoice"}
    )
    lines = {
        "target": "line",
        "explode": "items",
        "map": {"invoice_id": "id", "n": "item_index", "amount": "item.amount"},
    }
    anywhere.pipeline("p", {"id": "int", "items": "json"}, [lines, "invoice"])
    records = [
        '{"id": 1, "items": [{"amount": 1234567890123456.78}, {"amount": "2"}]}',
        json.dumps({"id": 2, "items": []}),
    ]
    records += [
        json.dumps({"id": 3, "items": [{"amount": 1}, {"amount": 0.125}]}),
        json.dumps({"id": 4, "items": {"a": 1}}),
    ]
    anywhere.put("p/a.jsonl", "\n".join(records))
    assert anywhere.load("p", "errors.mode=forgiving").records_rejected == 2
    assert anywhere.column("invoice", "id") == [1, 2]
    assert [(i, n, str(amount)) for i, n, amount in anywhere.rows("line")] == [
        (1, 0, "1234567890123456.78"),
        (1, 1, "2.00"),
    ]


@pytest.mark.parametrize("anywhere", ["postgres"], indirect=True)
def test_postgres_has_real_keys_and_refuses_before_the_decision(domain):
    domain.put("visits/a.csv", "id,person_id\n1,ana\n")
    domain.load("visits")
    with psycopg.connect(domain.settings["systems"]["dw"]["url"], autocommit=True) as connection:
        with pytest.raises(psycopg.errors.ForeignKeyViolation):
            connection.execute("INSERT INTO visit VALUES ('9', 'nobody')")
        with pytest.raises(psycopg.errors.UniqueViolation):
            connection.execute("INSERT INTO visit VALUES ('1', 'ana')")
        connection.execute("ALTER TABLE visit ADD CONSTRAINT short CHECK (length(id) < 3)")
    domain.put("visits/b.csv", "id,person_id\nSECRET,ana\n")
    error = domain.run("visits").error
    assert "short" in error and "SECRET" not in error and "decided" not in error
    domain.put("visits/b.csv", "id,person_id\n2,ana\n")
    domain.load("visits")
    assert domain.column("attended", "visit_id") == ["1", "2"]


def test_a_long_chain_of_orphans(box):
    columns = {"id": "int", "boss": "int"}
    box.target("staff", columns, ["id"], references={"boss": "staff"}).pipeline("p", columns, "staff")
    # 2000 also comes without a boss, so the chain holds from there on.
    box.put("p/a.csv", "id,boss\n" + "".join(f"{n},{n - 1}\n" for n in range(1, 3001)) + "2000,\n")
    assert box.load("p", "errors.mode=forgiving").records_rejected == 2000
    assert box.column("staff", "id") == list(range(2000, 3001))


def test_a_foreign_key_that_makes_partitions_is_cleared(anywhere):
    anywhere.target("person", PERSON, ["id"]).target("visit", VISIT, references={"person_id": "person"})
    anywhere.pipeline(
        "people", PERSON, {"target": "person", "mode": "overwrite", "dependents": "clear"}, source={"read": "full"}
    )
    anywhere.pipeline("visits", VISIT, {"target": "visit", "partition_columns": ["person_id"]})
    anywhere.put("people/a.csv", "id\nana\nolu\n")
    anywhere.put("visits/a.csv", "id,person_id\n1,ana\n2,olu\n")
    anywhere.load("people")
    anywhere.load("visits")
    anywhere.put("people/a.csv", "id\nolu\n")
    anywhere.load("people")
    assert anywhere.rows("visit") == [("1", None), ("2", "olu")]


@pytest.mark.parametrize("anywhere", ["postgres"], indirect=True)
def test_postgres_follows_a_reference_that_is_taken_out_and_put_back(anywhere):
    anywhere.target("person", PERSON, ["id"]).pipeline("people", PERSON, "person")
    anywhere.pipeline("p", VISIT, "visit")
    anywhere.put("people/a.csv", "id\nana\n")
    for number, (person, references) in enumerate([("ana", True), ("nobody", False), ("ana", True)]):
        anywhere.target("visit", VISIT, ["id"], references={"person_id": "person"} if references else {})
        anywhere.run("people")
        anywhere.put(f"p/{number}.csv", f"id,person_id\nv,{person}\n")
        if number == 2:
            anywhere.put("people/b.csv", "id\nnobody\n")
            anywhere.load("people")
        anywhere.load("p")
        assert anywhere.rows("visit") == [("v", person)]
