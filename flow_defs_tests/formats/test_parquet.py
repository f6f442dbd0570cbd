import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flow_defs_tests.formats.loading import load, refusal, replay


def parquet(columns, **settings):
    output = io.BytesIO()
    pq.write_table(pa.table(columns), output, **settings)
    return output.getvalue()


def test_typed_values_are_exact_whatever_the_field_s_spelling():
    noon = datetime(2026, 7, 1, 12)
    cases = {
        "big": (pa.array([2**63 - 1]), "int", 2**63 - 1),
        "small": (pa.array([0.1], pa.float32()), {"type": "decimal(3,1)", "decimal_mark": ","}, Decimal("0.1")),
        "tiny": (pa.array([Decimal("1E-12")]), "decimal(20,12)", Decimal("1E-12")),
        "day": (pa.array([noon.date()]), {"type": "date", "format": "%d/%m/%Y"}, date(2026, 7, 1)),
        "zoned": (pa.array([noon], pa.timestamp("ns", "Asia/Tokyo")), "timestamp", noon.replace(tzinfo=UTC)),
        "naive": (
            pa.array([noon]),
            {"type": "timestamp", "timezone": "Europe/Lisbon"},
            datetime(2026, 7, 1, 11, tzinfo=UTC),
        ),
        "code": (pa.array(["007"]).dictionary_encode(), "string", "007"),
        "text": (pa.array(["1,5"]), {"type": "float", "decimal_mark": ","}, 1.5),
        "flag": (pa.array([True]), "bool", True),
        "uuid": (pa.array([UUID(int=1).bytes], pa.uuid()), "string", str(UUID(int=1))),
        "none": (pa.array([None]), "int", None),
        "list": (pa.array([[{"a": Decimal("1.10")}, None]]), "json", '[{"a":1.10},null]'),
        "map": (pa.array([[("k", [1])]], pa.map_(pa.string(), pa.list_(pa.int8()))), "json", '{"k":[1]}'),
    }
    schema = {name: case[1] for name, case in cases.items()}
    outcome = load(parquet({name.upper(): case[0] for name, case in cases.items()}), schema, "a.parquet")
    assert outcome.rows == [tuple(case[2] for case in cases.values())]
    assert replay(outcome.originals, outcome.reading, schema).rows == outcome.rows


def test_a_cast_that_would_lose_something_is_a_fault():
    data = parquet({"a": [1.5], "b": pa.array([1], pa.timestamp("ns")), "c": pa.array([2**63], pa.uint64())})
    faults = load(data, {"a": "int", "b": "timestamp", "c": "int"}, "a.parquet").faults
    assert [code for _, _, code in faults] == ["inexact", "inexact", "out_of_range"]


def test_spark_s_timestamps_do_not_wrap():
    data = parquet({"t": [datetime(9999, 12, 31)]}, use_deprecated_int96_timestamps=True)
    assert load(data, {"t": "timestamp"}, "a.parquet").rows == [(datetime(9999, 12, 31, tzinfo=UTC),)]


def test_paths_chunks_and_originals():
    data = parquet({"c": [{"id": 1}, None, {"id": 3}], "tags": [["a"], [], None], "raw": [b"\xff", None, b""]})
    schema = {"id": {"type": "int", "path": "c.id"}, "tag": {"type": "string", "path": "tags[0]"}}
    outcome = load(data, schema, "a.parquet", chunking={"records": 2}, together=True)
    assert (outcome.rows, outcome.lines, outcome.extra) == ([(1, "a"), (None, None), (3, None)], [1, 2, 3], {"raw"})
    assert json.loads(outcome.originals[2]) == {"c": {"id": 3}, "tags": None, "raw": ""}
    assert outcome == load(data, schema, "a.parquet")


def test_file_faults():
    data = parquet({"a": [b"\xff"], "b": [1], "B": [2]})
    assert "not UTF-8" in refusal(data, {"a": "string"}, "a.parquet")
    assert "'b' and 'B'" in refusal(data, {"b": "int"}, "a.parquet")
    assert "c is missing" in refusal(data, {"c": "int"}, "a.parquet")
    assert "lacks" in refusal(data, {"a": "string"}, "a.parquet", content={"extra_columns": "fail"})
    assert "cut short" in refusal(data[:-9], {"a": "string"}, "a.parquet")
    assert "damaged" in refusal(data[:4] + b"\xff" * 20 + data[24:], {"a": "string"}, "a.parquet")
    assert load(parquet({"a": pa.array([], pa.int8())}), {"a": "int"}, "a.parquet").rows == []


def test_int96_keeps_its_nanoseconds_and_its_years():
    nanos = pa.array([1_767_607_200_000_000_001, 1_767_607_200_000_001_000, -1, None], pa.timestamp("ns"))
    nested = pa.StructArray.from_arrays([nanos], ["at"])
    listed = pa.ListArray.from_arrays([0, 1, 1, 3, 4], nanos)
    output = io.BytesIO()
    far = pa.array([datetime(9999, 12, 31)] * 4, pa.timestamp("us"))
    pq.write_table(
        pa.table({"at": nanos, "in": nested, "all": listed, "far": far}), output, use_deprecated_int96_timestamps=True
    )
    schema = {"at": "timestamp", "text": {"type": "string", "path": "in.at"}, "all": "json", "far": "date"}
    for records in (1, 3, 9):
        outcome = load(output.getvalue(), schema, "a.parquet", chunking={"records": records})
        assert outcome.faults == [(1, "at", "inexact"), (3, "at", "inexact")]
        assert [row[1] for row in outcome.rows] == [
            *("2026-01-05 10:00:00.000000001", "2026-01-05 10:00:00.000001", "1969-12-31 23:59:59.999999999", None)
        ]
        assert [row[2] for row in outcome.rows][:2] == ['["2026-01-05 10:00:00.000000001"]', "[]"]
        assert {row[3] for row in outcome.rows} == {date(9999, 12, 31)}


@pytest.mark.parametrize("kind", ["string", "timestamp"])
def test_a_date_past_every_calendar_is_out_of_range(kind):
    output = io.BytesIO()
    table = {"at": pa.array([0, 2**63 - 1], pa.timestamp("us", "UTC")), "day": pa.array([0, -(2**31)], pa.date32())}
    pq.write_table(pa.table(table), output)
    outcome = load(output.getvalue(), {"at": kind, "day": kind}, "a.parquet", chunking={"records": 1}, together=True)
    assert outcome.faults == [(2, "at", "out_of_range"), (2, "day", "out_of_range")]
    assert "9223372036854775807 us since 1970" in outcome.originals[1]
