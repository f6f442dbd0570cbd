"""However a file is laid out, it fails, or each of its records is loaded or rejected and each line is counted."""

import tempfile
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from flow_defs.cli.drafting.draft import add_draft
from flow_defs.problems import UsageError
from flow_defs.records.batch import FileFault
from flow_defs.spec.project import read_project
from flow_defs_tests.formats.loading import load, saved_as
from flow_defs_tests.sandbox import Sandbox

COLUMNS = {
    "id": ("int", lambda number: str(100 + number)),
    "name": ("string", lambda number: ["Ann", "Bo", "Cy", "Di", "Ed", "Fay", "Gus"][number]),
    "code": ("string", lambda number: f"K{number}"),
    "day": ("date", lambda number: f"2026-01-{10 + number}"),
    "amount": ("decimal(9,2)", lambda number: f"{3**number}.25"),
}
TITLES = ["Monthly report", "Exported on 31 January", "Account:,123", "Acme Holdings and Sons"]
FOOTERS = ["End of report", "Source: the ledger", "Printed by the night shift"]


@dataclass
class Table:
    schema: dict
    text: str
    # The lines that are not blank, by number.
    records: list
    others: list
    skip_footer: int
    header_is_first: bool


@st.composite
def tables(draw):
    names = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=2, unique=True))
    rows = []
    for number in range(draw(st.integers(2, 7))):
        is_sparse = draw(st.booleans())
        kept = draw(st.sets(st.sampled_from(names), min_size=1)) if is_sparse else names
        rows.append(",".join(COLUMNS[name][1](number) if name in kept else "" for name in names))
    header_end, row_end = draw(st.sampled_from([("", ""), ("", ""), (",", ""), ("", ","), (",", ",")]))
    lines = [("record", row + row_end) for row in rows]
    above = draw(st.just(0) | st.integers(0, len(rows)))
    lines.insert(above, ("header", ",".join(names) + header_end))

    def notes(texts):
        chosen = draw(st.lists(st.sampled_from([*texts, ""]), max_size=2))
        padded = draw(st.booleans())
        return [
            ("note" if text else "blank", text + "," * (len(names) - 1 - text.count(",")) * padded) for text in chosen
        ]

    footer = notes(FOOTERS)
    while footer and footer[-1][0] == "blank":
        footer.pop()
    is_cut = draw(st.integers(0, 5)) == 0
    lines = notes(TITLES) + lines + ([] if is_cut else footer)
    return Table(
        schema={name: COLUMNS[name][0] for name in names},
        text="".join(f"{text}\n" for _, text in lines),
        records=[number for number, (kind, _) in enumerate(lines, 1) if kind == "record"],
        others=[number for number, (kind, _) in enumerate(lines, 1) if kind in ("header", "note")],
        skip_footer=len(footer),
        header_is_first=above == 0 and not is_cut,
    )


def check(table, outcome):
    read = outcome.lines + [line for line, _ in outcome.damaged]
    assert set(table.records) <= set(read)
    unaccounted = set(table.records + table.others) - set(read) - set(outcome.skipped)
    assert len(unaccounted) <= 1 and len(read + outcome.skipped) + len(unaccounted) == len(table.records + table.others)


@settings(max_examples=400)
@given(tables(), st.sampled_from(["csv", "csv", "xlsx"]))
def test_with_a_written_schema(table, kind):
    data, name = saved_as(kind, table.text)
    try:
        check(table, load(data, table.schema, name, csv={"skip_footer": table.skip_footer}))
    except FileFault as fault:
        assert "csv." in str(fault)
        assert not table.header_is_first or "above it" in str(fault) or "would drop" in str(fault)


@settings(max_examples=150)
@given(tables(), st.sampled_from(["csv", "csv", "xlsx"]))
def test_with_a_drafted_schema(table, kind):
    data, name = saved_as(kind, table.text)
    with tempfile.TemporaryDirectory() as folder:
        box = Sandbox(folder)
        try:
            add_draft(read_project(box.root), "t", str(box.put(name, data)), "t", {})
        except UsageError as question:
            assert ("csv." in str(question), box.listing("pipelines")) == (True, [])
            return
        pipeline = read_project(box.root).pipeline("t")
    schema = {name: field.model_dump() for name, field in pipeline.source.fields.items()}
    check(table, load(data, schema, name, **pipeline.runtime.model_dump()))


@settings(max_examples=15)
@given(tables())
def test_a_run_s_counts_add_up_to_the_lines_of_its_file(table):
    with tempfile.TemporaryDirectory() as folder:
        box = Sandbox(folder).target("t", table.schema)
        box.pipeline("t", table.schema, "t", runtime={"errors": {"mode": "forgiving"}, "after": {"action": "delete"}})
        box.put("t/a.csv", table.text)
        result = box.run("t", f"csv.skip_footer={table.skip_footer}")
        if result.status == "failed":
            assert (box.listing("inbox"), box.rows("t")) == (["t/a.csv"], [])
        else:
            assert len(box.rows("t")) + len(box.errors("t")) == result.records_read >= len(table.records)
            assert 1 + result.records_read + result.lines_skipped == len(table.records + table.others)
