"""Each page and action of the console, in a real browser."""

from decimal import Decimal

from playwright.sync_api import expect

from flow_defs_tests.server.console.clinic import (
    BAD_VALUE,
    FIRST,
    GOOD_VALUE,
    HEADER,
    SECOND,
    SENSITIVE_VALUE,
    define,
    fill,
)

CLAIMS = "/pipelines/claims"


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).first.click()


def text(page):
    return page.locator("main").inner_text()


def set_parameter(page, key, value):
    page.get_by_role("tab", name=key.partition(".")[0]).click()
    field = page.get_by_label(key, exact=True)
    field.select_option(value) if field.evaluate("e => e.tagName") == "SELECT" else field.fill(value)


def test_empty_pages_say_so_and_fit_a_phone(visit):
    page = visit("admin", "/")
    page.set_viewport_size({"width": 380, "height": 700})
    home = page.url.rstrip("/")
    said = {
        CLAIMS: "It has not run yet",
        f"{CLAIMS}/files": "No files yet",
        f"{CLAIMS}/errors": "No open errors",
        f"{CLAIMS}/deliveries": "Deliveries",
        f"{CLAIMS}/run": "Affected targets",
        "/tables/claims_table": "Nothing has been loaded",
        "/pipelines/clams": "Did you mean 'claims'?",
        "/nothing": "There is no such page",
    }
    for path, words in said.items():
        page.goto(home + path)
        assert words in text(page), path
        assert page.evaluate("document.documentElement.scrollWidth") <= 380, path


def test_broken_pipelines_come_first_and_tags_are_searched(box, visit):
    fill(box).write("pipelines/zeta.yaml", "name: zeta\nsource: {system: inbox, pth: a}\n")
    page = visit("admin", "/")
    assert [row.split()[0] for row in page.locator("tbody tr").all_inner_texts()] == ["zeta", "claims"]
    follow(page, "zeta")
    assert "pipelines/zeta.yaml:2" in text(page)
    follow(page, "Pipelines")
    page.get_by_role("searchbox").fill("tag:billing")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)


def test_files_are_synced_filtered_and_run(box, visit):
    box.put(FIRST, f"{HEADER}1,a,1,1\n")
    box.put(SECOND, f"{HEADER}2,a much longer name,2,2\n")
    page = visit("editor", f"{CLAIMS}/files")
    press(page, "Sync")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("Bytes from").fill("40")
    press(page, "Filter")
    expect(page.get_by_role("button", name="Run chosen")).to_be_disabled()
    page.get_by_label("Choose all on this page").check()
    press(page, "Run chosen")
    assert "succeeded" in text(page)
    assert box.column("claims_table", "id") == [2]
    follow(page, "Files")
    box.load("claims")
    expect(page.locator("tbody .badge")).to_have_text(["processed"] * 2, timeout=20_000)


def test_a_reset_and_a_dismissal_ask_first(box, visit):
    fill(box).put(SECOND, b"\x00\x01 no table")
    assert box.run("claims").status == "failed"
    page = visit("owner", f"{CLAIMS}/files")
    page.get_by_label(f"Choose {SECOND}").check()
    press(page, "Dismiss…")
    assert "No table changes" in text(page)
    assert "failed" in box.statuses("claims").values()
    press(page, "Dismiss")
    assert sorted(box.statuses("claims").values()) == ["dismissed", "processed"]

    page.get_by_label(f"Choose {FIRST}").check()
    press(page, "Reset…")
    assert "In claims_table, the rows from that input are written again" in text(page)
    press(page, "Reset and load again")
    assert "succeeded" in text(page) and "reset" in text(page)
    follow(page, "Overview")
    assert "owner\tdismissed 1 file" in text(page)


def test_a_run_is_previewed_and_launched_with_parameters(box, visit):
    define(box, runtime={}).put(FIRST, "id;name;ssn;amount\n1;Al;" + SENSITIVE_VALUE + ";1\nx;Bo;2;2\n")
    page = visit("owner", f"{CLAIMS}/run")
    set_parameter(page, "chunking.records", "-5")
    press(page, "Run")
    assert "chunking.records" in page.get_by_role("alert").inner_text()
    follow(page, "Run")
    set_parameter(page, "csv.delimiter", ";")
    press(page, "Preview")
    assert "1 bad record would fail the run" in text(page) and "Al" in text(page)
    assert SENSITIVE_VALUE not in page.content()
    assert box.rows("claims_table") == []
    set_parameter(page, "errors.mode", "forgiving")
    press(page, "Run")
    assert box.column("claims_table", "name") == ["Al"]
    follow(page, "Run")
    press(page, "Run")
    assert "There was nothing new to load" in text(page)


def test_deleting_asks_first(box, visit):
    fill(box.configure(environment="development"))
    page = visit("owner", f"{CLAIMS}/run")
    set_parameter(page, "reprocess.existing_data", "delete")
    press(page, "Run")
    assert "of claims_table are deleted" in text(page)
    follow(page, "Cancel")
    assert len(box.rows("claims_table")) == 1


def test_a_record_is_corrected_in_place_and_another_dismissed(box, visit):
    fill(box)
    page = visit("steward", f"{CLAIMS}/errors")
    assert SENSITIVE_VALUE not in page.content()
    faulty = page.locator("[aria-invalid=true]")
    assert [cell.input_value() for cell in faulty.all()] == [BAD_VALUE, "x"]
    faulty.first.fill("7.25")
    press(page, "Replay chosen")
    assert box.rows("claims_table")[1] == (2, "Bo", SENSITIVE_VALUE, Decimal("7.25"))

    follow(page, "Errors")
    press(page, "Replay all 1")
    follow(page, "Errors")
    press(page, "Reveal sensitive values")
    assert page.get_by_label("ssn, ").input_value() == "3"
    press(page, "Dismiss all…")
    assert len(box.errors("claims")) == 1
    press(page, "Dismiss")
    assert "No open errors" in text(page)
    follow(page, "Overview")
    for act in ("corrected", "revealed", "dismissed"):
        assert f"steward\t{act} 1 error record" in text(page)


def test_errors_are_paged_and_chosen_by_reason(box, visit):
    box.put(FIRST, HEADER + "".join(f"{number},a,1,bad\n" for number in range(120)) + "x,a,1,1\ny,a,1,1\n0,a,1,1\n")
    box.load("claims")
    page = visit("steward", f"{CLAIMS}/errors")
    follow(page, "Last")
    assert "101–122 of 122" in text(page)
    with page.expect_navigation():
        page.get_by_role("navigation", name="Reasons").get_by_role("link", name="id:").click()
    page.get_by_role("checkbox").last.check()
    press(page, "Dismiss chosen…")
    press(page, "Dismiss")
    assert [error["record"]["id"] for error in box.errors("claims", "--field", "id")] == ["x"]


def test_the_calendar_has_loaded_and_missing_days(box, visit):
    fill(box)
    day = SECOND.removeprefix("claims/")[:7]
    page = visit("viewer", f"{CLAIMS}/deliveries?month={day}")
    assert "missing" in page.locator(".calendar").inner_text()
    page = visit("viewer", f"{CLAIMS}/deliveries?month={FIRST.removeprefix('claims/')[:7]}")
    assert "3 records" in page.locator("svg rect:not(.missing) title").text_content()


def test_a_row_is_found_and_revealed(box, visit):
    fill(box)
    page = visit("analyst", "/tables/claims_table")
    assert GOOD_VALUE in text(page) and SENSITIVE_VALUE not in page.content()
    page.get_by_label("Equals").fill("2")
    press(page, "Find")
    assert "No row has that value" in text(page)
    page.get_by_label("Equals").fill("1")
    press(page, "Find and reveal")
    assert SENSITIVE_VALUE in text(page)


def test_values_and_file_names_stay_text(box, visit):
    markup = "<img src=x onerror=alert(1)> & 'é' #?%20"
    box.target("notes", {"id": "int", "note": "string"}).pipeline("odd", {"id": "int", "note": "string"}, "notes")
    box.put(f"odd/{markup} [1].csv", f'id,note\n1,{markup}\n{markup},"two\r\nlines </textarea>"\n')
    box.put("odd/other.csv", "id,note\n3,other\n")
    box.ask("sync", "odd")
    page = visit("admin", "/pipelines/odd/files")
    page.get_by_label(f"Choose odd/{markup}").check()
    press(page, "Run chosen")
    assert "failed" in text(page) and markup in text(page)
    box.load("odd", "errors.mode=forgiving", "files.status=[failed]")
    follow(page, "Errors")
    assert page.locator("[aria-invalid=true]").input_value() == markup
    page.locator("[aria-invalid=true]").fill("2")
    press(page, "Replay chosen")
    follow(page, "notes")
    assert markup in text(page) and page.locator("main img").count() == 0
    assert box.rows("notes") == [(1, markup), (2, "two\r\nlines </textarea>")]


def test_the_keyboard_and_the_dark(box, visit):
    page = visit("owner", f"{CLAIMS}/run", color_scheme="dark")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the page")).to_be_focused()
    page.get_by_role("tab").first.focus()
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tab").nth(1)).to_have_attribute("aria-selected", "true")
    background = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)")
    assert max(background[:3]) < 60
