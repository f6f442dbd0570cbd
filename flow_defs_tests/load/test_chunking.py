"""Neither the size of chunks nor the number of runners changes a table or an error record."""

import csv
import io
import uuid

from hypothesis import given, settings
from hypothesis import strategies as st

from flow_defs.load.protocol import Loader
from flow_defs_tests.sandbox import Sandbox

COLUMNS = {"id": "int", "text": "string"}
TEXT = st.text(alphabet='aé😀",\n\r ', max_size=12)
ROW = st.tuples(st.sampled_from(["1", "2", "3", "x"]), TEXT)
DAMAGE = st.sampled_from(['4,"unclosed\n', "5\n", "6,a,b\n", "\n"])


def line(row):
    if isinstance(row, str):
        return row
    text = io.StringIO()
    csv.writer(text).writerow(row)
    return text.getvalue()


def outcome(folder, files, *assignments, runners=1):
    box = Sandbox(folder / uuid.uuid4().hex, execution={"unit_megabytes": 0.00001})
    box.target("all", COLUMNS).target("last", COLUMNS, ["id"])
    runtime = {"errors": {"mode": "forgiving"}, "metadata": {"columns": ["source_file", "source_line"]}}
    box.pipeline("p", COLUMNS, ["all", "last"], runtime=runtime)
    for number, rows in enumerate(files):
        box.put(f"p/{number}.csv", "id,text\n" + "".join(map(line, rows)), modified=100)
    result = box.load("p", *assignments, runners=runners)
    errors = [error | {"run_id": None} for error in box.errors("p")]
    tables = [box.rows(name, *COLUMNS, "_source_file", "_source_line") for name in ("all", "last")]
    return tables, errors, result.outputs, [(file.records, file.rejected) for file in result.files]


@settings(max_examples=25)
@given(
    st.lists(st.lists(ROW | ROW | DAMAGE, min_size=3, max_size=15), min_size=1, max_size=3),
    st.integers(1, 8),
    st.integers(5, 120),
    st.integers(1, 4),
)
def test_any_chunk_size_and_number_of_runners(tmp_path, files, records, size, runners):
    chunked = outcome(
        tmp_path, files, f"chunking.records={records}", f"chunking.megabytes={size / 2**20}", runners=runners
    )
    assert chunked == outcome(tmp_path, files, "chunking.enabled=false")


def test_a_load_with_a_unit_missing_is_not_committed(box):
    box.configure(execution={"unit_megabytes": 0.000001}).target("t", COLUMNS).pipeline("p", COLUMNS, "t")
    for name in "abc":
        box.put(f"p/{name}.csv", "id,text\n1,a\n")
    with box.services() as services:
        loader = Loader(box.new_run(services, "p", "batch.max_runners=2", runners=8))
        plan = loader.begin()
        loader.stage(plan, 0)
        assert "1 of 2 units" in loader.conclude(plan).error
    assert (box.delta("t"), set(box.statuses("p").values())) == (None, {"pending"})
