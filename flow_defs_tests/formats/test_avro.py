import json
import uuid
from base64 import b64decode, b64encode
from datetime import UTC, date, datetime, time
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flow_defs.formats.avro.bulk import decode_in_bulk
from flow_defs.formats.avro.decoding import AvroDecoder
from flow_defs.formats.avro.schema import AvroSchema
from flow_defs.records.batch import BadRecord
from flow_defs_tests.avro import container, encoded, logical, record

ROW = record(id="long", name=["null", "string"])
# For each type: its values, and how to get one back from JSON.
SCALARS = [
    ("boolean", st.booleans(), bool),
    ("int", st.integers(-(2**31), 2**31 - 1), int),
    ("long", st.integers(-(2**63), 2**63 - 1), int),
    ("double", st.floats(allow_nan=False), float),
    ("string", st.text(), str),
    ("bytes", st.binary(), b64decode),
    (logical("int", "date"), st.dates(), date.fromisoformat),
    (logical("long", "time-micros"), st.times(), time.fromisoformat),
    (logical("long", "timestamp-micros"), st.datetimes(timezones=st.just(UTC)), datetime.fromisoformat),
    (logical("bytes", "decimal", precision=25, scale=3), st.decimals(-(10**20), 10**20, places=3), Decimal),
    (logical("bytes", "decimal", precision=9, scale=2), st.decimals(-1000, 1000, places=2), Decimal),
]


def nested(inner):
    def nullable(kind, values, back):
        return ["null", kind], st.none() | values, lambda found: None if found is None else back(found)

    def array(kind, values, back):
        return {"type": "array", "items": kind}, st.lists(values, max_size=3), lambda found: list(map(back, found))

    def mapping(kind, values, back):
        maps = st.dictionaries(st.text(max_size=3), values, max_size=3)
        return {"type": "map", "values": kind}, maps, lambda found: {key: back(one) for key, one in found.items()}

    ways = st.sampled_from([nullable, array, mapping])
    built = st.builds(lambda way, kind: way(*kind), ways, inner)
    return built.filter(lambda kind: not (isinstance(kind[0], list) and isinstance(kind[0][1], list)))


def one_by_one(schema, payload):
    try:
        return AvroDecoder(AvroSchema(schema)).only_record(payload)
    except BadRecord:
        return None


@settings(max_examples=60)
@given(st.lists(st.recursive(st.sampled_from(SCALARS), nested, max_leaves=3), min_size=1, max_size=4), st.data())
def test_what_fastavro_wrote_comes_back_and_both_decoders_agree_on_damage(kinds, data):
    schema = record(**{f"f{index}": kind[0] for index, kind in enumerate(kinds)})
    values = st.fixed_dictionaries({f"f{index}": kind[1] for index, kind in enumerate(kinds)})
    rows = data.draw(st.lists(values, min_size=1, max_size=3))
    payloads = [encoded(schema, row) for row in rows]
    for row, payload in zip(rows, payloads, strict=True):
        found = json.loads(one_by_one(schema, payload), parse_float=Decimal)
        assert [kind[2](value) for kind, value in zip(kinds, found.values(), strict=True)] == [
            row[key] for key in found
        ]
    first, at = payloads[0], data.draw(st.integers(0, len(payloads[0]) - 1))
    cut, longer, altered = first[:at], first + b"\0", first[:at] + data.draw(st.binary(max_size=3)) + first[at + 1 :]
    assert (one_by_one(schema, cut), one_by_one(schema, longer)) == (None, None)
    mixed = [*payloads, cut, longer, altered] * 16
    in_bulk = decode_in_bulk(pl.Series(mixed), AvroSchema(schema)).to_list()
    expected = [one_by_one(schema, payload) for payload in mixed[: len(payloads) + 3]] * 16
    assert in_bulk[: len(payloads) + 2] == expected[: len(payloads) + 2]
    assert all(text in (None, wanted) for text, wanted in zip(in_bulk, expected, strict=True))


@pytest.mark.parametrize(
    ("kind", "payload"),
    [
        (["null", "string"], b"\x01\x00"),
        ({"type": "enum", "name": "E", "symbols": ["A"]}, b"\x01"),
        ("boolean", b"\x02"),
        ("int", b"\xff\xff\xff\xff\x7f"),
        ("string", b"\x02\xff"),
        ("string", b"\xfe\xff\xff\xff\xff\xff\xff\x7f"),
        ({"type": "array", "items": "null"}, b"\xfe\xff\xff\xff\xff\xff\xff\x7f\x00"),
    ],
)
def test_bytes_that_no_writer_makes_are_refused(kind, payload):
    assert one_by_one(record(a=kind), payload) is None
    assert decode_in_bulk(pl.Series([payload] * 20), AvroSchema(record(a=kind))).count() == 0


def test_a_file_gives_exact_values_of_every_type(box):
    tree = record("Node", label="string", next=["null", "Node"])
    schema = record(
        amount=logical("fixed", "decimal", name="D", size=16, precision=38, scale=2),
        ratio="float",
        at=logical("long", "timestamp-millis"),
        day=["null", logical("int", "date")],
        token=logical("string", "uuid"),
        state={"type": "enum", "name": "State", "symbols": ["OPEN", "PAID"]},
        raw="bytes",
        tree=tree,
    )
    amount, at, token = Decimal("9" * 36 + ".01"), datetime(1969, 12, 31, 23, 59, 59, 999_000, UTC), uuid.uuid4()
    row = {"amount": amount, "ratio": 1.1, "at": at, "day": date(1, 1, 1), "token": token, "state": "PAID"}
    row |= {"raw": b"\xff\0", "tree": {"label": "a", "next": {"label": "b\n", "next": None}}}
    types = {"amount": "decimal(38,2)", "ratio": "float", "at": "timestamp", "day": "date", "token": "string"}
    types |= {"state": "string", "raw": "string", "tree": "json"}
    box.target("t", types | {"first": "string"})
    box.pipeline("p", types | {"first": {"type": "string", "path": "tree.label"}}, "t")
    box.put("p/a.avro", container(schema, [row]))
    box.load("p")
    tree_text = '{"label":"a","next":{"label":"b\\n","next":null}}'
    raw = b64encode(row["raw"]).decode()
    assert box.rows("t") == [(amount, 1.1, at, date(1, 1, 1), str(token), "PAID", raw, tree_text, "a")]


@pytest.mark.parametrize(
    ("codec", "block_bytes"), [("null", 100), ("deflate", 10**6), ("bzip2", 300), ("xz", 10**6), ("zstandard", 100)]
)
def test_a_bad_record_has_its_number_as_its_line_and_can_be_replayed(box, codec, block_bytes):
    box.target("t", {"id": "int", "name": "int"})
    box.pipeline("p", {"id": "int", "name": "int"}, "t", runtime={"errors": {"mode": "forgiving"}})
    rows = [{"id": number, "name": "x" if number == 2500 else str(number)} for number in range(1, 3001)]
    box.put("p/a.avro", container(ROW, rows, codec=codec, sync_interval=block_bytes))
    box.load("p")
    assert [error["line"] for error in box.errors("p")] == [2500]
    box.replay_with("p", lambda found: found | {"name": "2500"})
    assert box.rows("t") == [(number, number) for number in range(1, 3001)]


def test_snappy_as_polars_writes_it(box, tmp_path):
    pl.DataFrame({"id": [1, 2], "name": ["a", None]}).write_avro(tmp_path / "a.avro", "snappy", "Row")
    box.target("t", {"id": "int", "name": "string"}).pipeline("p", {"id": "int", "name": "string"}, "t")
    box.put("p/a.avro", (tmp_path / "a.avro").read_bytes())
    box.load("p")
    assert box.rows("t") == [(1, "a"), (2, None)]


WHOLE = container(ROW, [{"id": number, "name": "abc"} for number in range(3000)], sync_interval=100)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (WHOLE[:-20], "cut short"),
        (WHOLE + b"\0", "cut short"),
        (WHOLE[:9000] + WHOLE[9000:].replace(b"\x06abc", b"\x04abc", 1), "damaged"),
        (b"id,name\n1,a\n", "not Avro"),
        (container(record(id="long", nome="string"), [{"id": 1, "nome": "a"}]), "name (is it 'nome'?) is missing"),
        (container("long", [1]), "not records"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_fails_whole(box, content, message):
    types = {"id": "int", "name": "string"}
    box.target("t", types).pipeline("p", types, "t", runtime={"errors": {"mode": "forgiving"}})
    box.put("p/a.avro", content)
    result = box.run("p")
    assert (result.status, box.rows("t")) == ("failed", [])
    assert message in result.error
