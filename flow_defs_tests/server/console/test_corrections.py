"""What lands is what was typed, for the records and files that were chosen."""

import json

from flow_defs_tests.server.console.test_pages import press, text

ID = {"id": "int"}


def load_json(box, schema, columns, *records):
    box.target("t", columns).pipeline("p", schema, "t", runtime={"errors": {"mode": "forgiving"}})
    box.put("p/a.json", json.dumps(records))
    box.load("p")


def test_a_missing_key_gets_a_cell_and_true_stays_no_string(box, visit):
    columns = {"id": "int", "extra": "json"}
    load_json(box, columns | {"id": {"type": "int", "required": True}}, columns, {"id": 1, "extra": 1}, {"extra": True})
    page = visit("admin", "/pipelines/p/errors")
    page.locator("[aria-invalid=true]").fill("2")
    page.get_by_label("extra, ").fill("false")
    press(page, "Replay chosen")
    assert box.rows("t") == [(1, "1"), (2, "false")]


def test_a_mask_never_lands(box, visit):
    schema = {"id": {"type": "int", "path": "who.id"}, "ssn": {"type": "string", "path": "who.ssn", "sensitive": True}}
    records = ({"who": {"id": number, "ssn": "secret"}} for number in (1, "x"))
    load_json(box, schema, {"id": "int", "ssn": "string"}, *records)
    page = visit("admin", "/pipelines/p/errors")
    page.get_by_label("who, ").fill('{"id":2,"ssn":"***"}')
    press(page, "Replay chosen")
    assert "Reveal it" in text(page)
    assert box.rows("t") == [(1, "secret")]


def test_only_ticked_records_are_replayed_and_a_stale_page_replays_no_others(box, visit):
    load_json(box, ID, ID, {"id": 1}, {"id": "x"}, {"id": "y"}, {"id": 1.5})
    stale = visit("admin", f"/pipelines/p/errors?field=id&code={box.errors('p')[2]['code']}")
    page = visit("admin", "/pipelines/p/errors")
    for number, cell in enumerate(page.locator("[aria-invalid=true]").all(), start=2):
        cell.fill(str(number))
    page.locator("td input[type=checkbox]").first.uncheck()
    press(page, "Replay chosen")
    assert box.column("t", "id") == [1, 3, 4]
    press(stale, "Replay all 1")
    assert "None of these records is open" in text(stale)


def test_a_name_with_brackets_stands_for_no_other_file(box, visit):
    box.target("t", ID).pipeline("p", ID, "t", runtime={"errors": {"mode": "forgiving"}})
    gone = box.put("p/a[1].csv", "id\n1\nx\n")
    box.put("p/a1.csv", "id\n2\ny\n")
    box.ask("sync", "p")
    page = visit("admin", "/pipelines/p/files")
    page.get_by_label("Choose p/a[1].csv").check()
    gone.unlink()
    press(page, "Run chosen")
    assert box.rows("t") == []
    box.put("p/a[1].csv", "id\n1\nx\n")
    box.load("p")
    assert "1 open record" in text(visit("admin", "/pipelines/p/errors?file=p/a[1].csv"))


def test_a_union_does_not_unmask(box, visit):
    schema = {"name": "string", "ssn": {"type": "string", "sensitive": True}}
    step = {"sql": "SELECT name FROM input UNION ALL SELECT ssn FROM input"}
    box.target("t", {"name": "string"}).pipeline("p", schema, "t", steps=[step])
    box.put("p/a.csv", "name,ssn\nAl,secret\n")
    box.load("p")
    page = visit("admin", "/tables/t")
    assert "***" in text(page) and "secret" not in page.content()
