import json

import pytest

from flow_defs.problems import FlowError, OutageError
from flow_defs.records.batch import FileFault


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data.txt").write_text("private\nsecond\n")
    return tmp_path / "data.txt"


def test_values_are_written_exactly(write, either, data):
    write("""
        def read(file):
            yield {"text": file.readline().decode(), "big": np.int64(2**53 + 1), "money": Decimal("1.10")}
            yield {"day": dt.date(2026, 1, 2), "at": dt.datetime(2026, 1, 2, 3, tzinfo=dt.UTC), 7: [np.True_]}
            yield {"a": float("nan"), "b": pd.NA, "c": pd.NaT, "d": float("inf"), "e": Decimal("1E+3")}
            yield pd.DataFrame({"k": ["x", "y"], "n": pd.array([2**53 + 1, None]), "f": [0.1, None]}).set_index("k")
    """)
    assert b"".join(either.read("steps.py:read", data)).decode().splitlines() == [
        r'{"text":"private\n","big":9007199254740993,"money":1.10}',
        '{"day":"2026-01-02","at":"2026-01-02T03:00:00+00:00","7":[true]}',
        '{"a":null,"b":null,"c":null,"d":"inf","e":1000}',
        '{"k":"x","n":9007199254740993,"f":0.1}',
        '{"k":"y","n":null,"f":null}',
    ]


@pytest.mark.parametrize(
    ("result", "lines"),
    [("[{'n': 0}, {'n': 1}]", 2), ("pd.DataFrame({'n': range(4500)})", 4500), ("[]", 0), ("pd.DataFrame()", 0)],
)
def test_a_reader_may_return_everything_at_once(write, code, data, result, lines):
    write(f"def read(file): return {result}")
    records = map(json.loads, b"".join(code.read("steps.py:read", data)).splitlines())
    assert list(records) == [{"n": n} for n in range(lines)]


def test_an_endless_reader_is_streamed_and_closed(write, either, data):
    write("""
        def read(file):
            try:
                while True:
                    yield {"text": "x" * 1000}
            finally:
                os.remove(file.name)
    """)
    blocks = either.read("steps.py:read", data)
    for block in (next(blocks), next(blocks)):
        assert len(block) < 2 << 20
        assert set(block.splitlines(keepends=True)) == {b'{"text":"%s"}\n' % (b"x" * 1000)}
    blocks.close()
    assert not data.exists()


def test_a_reader_that_raises_fails_the_file_without_quoting_it(write, either, data):
    write("def read(file):\n    yield {'n': int(file.readline())}")
    with pytest.raises(FileFault, match=r"^The reader raised ValueError at steps.py line 3\.$"):
        list(either.read("steps.py:read", data))


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("raise ConnectionError('private')", OutageError, "ConnectionError at steps.py line 2"),
        ("return None", FlowError, "gave nothing"),
        ("return {'n': 1}", FlowError, "gave one dict"),
        ("yield from file", FlowError, "gave a bytes as a record"),
        ("yield {'n': file.read()}", FlowError, "gave bytes values"),
        ("return pd.DataFrame({'n': [2**53 + 1, None]})", FlowError, "column 'n' with floats beyond"),
    ],
)
def test_other_failures_are_not_the_files_fault(write, code, data, body, kind, message):
    write(f"def read(file): {body}")
    with pytest.raises(FlowError, match=message) as caught:
        list(code.read("steps.py:read", data))
    assert caught.type is kind
    assert "private" not in str(caught.value)
