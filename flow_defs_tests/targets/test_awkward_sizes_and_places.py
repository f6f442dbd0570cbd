import secrets
from urllib.parse import quote

import pytest
from deltalake import DeltaTable
from pyarrow.parquet import ParquetFile

ITEM = {"id": "string", "text": "string"}


def test_a_key_too_long_for_postgres_is_a_bad_record(box, database_url):
    box.on_postgres(database_url).target("t", ITEM, ["id"]).pipeline("p", ITEM, "t")
    box.put("p/a.csv", f"id,text\n{secrets.token_hex(1250)},fits\n{secrets.token_hex(2000)},no\n")
    box.load("p", "errors.mode=forgiving")
    assert (box.column("t", "text"), [(e["line"], e["code"]) for e in box.errors("p")]) == (["fits"], [(3, "long_key")])


def test_postgres_gives_back_a_row_longer_than_any_line_of_input(box, database_url):
    box.on_postgres(database_url).target("t", ITEM, ["id"])
    box.pipeline("p", ITEM, "t", steps=[{"map": {"text": "repeat(text, 34_000_000)"}}])
    box.put("p/a.csv", "id,text\na,x\n")
    box.load("p")
    assert box.ask("query", "SELECT length(text) AS n FROM t") == [{"n": 34_000_000}]


@pytest.mark.parametrize("prefix", ["a b", "a#b", "a?b"])
def test_the_log_and_the_rows_lie_together_under_any_prefix(box, bucket, prefix):
    box.configure(warehouse=f"{bucket.url}/{prefix}", s3={"endpoint_url": bucket.endpoint})
    box.target("t", ITEM).pipeline("p", ITEM, "t")
    box.put("p/a.csv", "id,text\na,x\n")
    box.load("p")
    assert all(key.startswith(f"{prefix}/") for key in bucket.keys())  # noqa: SIM118
    table = DeltaTable(
        f"{bucket.url}/{quote(prefix)}/t", storage_options={"endpoint": bucket.endpoint, "allow_http": "true"}
    )
    assert table.count() == 1


def test_a_wide_entity_has_row_groups_that_fit_in_memory(box):
    columns = dict.fromkeys(["id", *(f"c{index}" for index in range(299))], "string")
    box.target("t", columns, ["id"]).pipeline("p", columns, "t")
    for name, ids in (("a", range(16_000)), ("b", [7])):
        box.put(f"p/{name}.csv", ",".join(columns) + "\n" + "".join(f"{id}{f',{name}' * 299}\n" for id in ids))
        box.load("p")
        files = [ParquetFile(uri).metadata for uri in box.delta("t").file_uris()]
        groups = [file.row_group(index).num_rows for file in files for index in range(file.num_row_groups)]
        assert (sum(groups), max(groups) <= 12_288) == (16_000, True)
