import bz2
import errno
import gzip
import io
import sys
import zipfile

import pytest

from flow_defs.formats import limits
from flow_defs.formats.input_file import InputFile
from flow_defs.formats.reading import read_chunks
from flow_defs.problems import OutageError
from flow_defs_tests.formats.loading import load, options_for, refusal

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SCHEMA = {"id": "int"}
DATA = b"id\n" + b"".join(b"%d\n" % number for number in range(60_000))


def zipped(data, names=("inner.csv",)):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data)
    return output.getvalue()


STREAMS = {"gz": gzip.compress, "zst": zstd.compress, "bz2": bz2.compress}
PACKERS = STREAMS | {"zip": zipped}


@pytest.mark.parametrize("suffix", PACKERS)
def test_packed_files_are_read(suffix):
    assert load(PACKERS[suffix](DATA), SCHEMA, f"a.CSV.{suffix.upper()}", step=999).rows[-1] == (59_999,)


@pytest.mark.parametrize("suffix", STREAMS)
def test_every_stream_of_a_joined_file_counts(suffix):
    first, second = STREAMS[suffix](b"id\n1\n"), STREAMS[suffix](b"2\n")
    assert load(first + second + b"\0\0", SCHEMA, f"a.csv.{suffix}").rows == [(1,), (2,)]
    assert "damaged" in refusal(first + b"x" + second[1:], SCHEMA, f"a.csv.{suffix}")


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_broken_archive_fails_the_file(suffix):
    packed = PACKERS[suffix](DATA)
    for broken in (packed[:-3], packed[: len(packed) // 2], DATA):
        assert "content.compression" in refusal(broken, SCHEMA, f"a.csv.{suffix}")
    assert "zero bytes" in refusal(PACKERS[suffix](b""), SCHEMA, f"a.csv.{suffix}")


@pytest.mark.parametrize("suffix", PACKERS)
def test_expansion_is_limited(suffix, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1 << 20)
    assert "500 times" in refusal(PACKERS[suffix](b"id\n" + b"1\n" * (2 << 20)), SCHEMA, f"a.csv.{suffix}")


def test_a_zip_holds_one_file_whose_name_gives_the_format():
    assert load(zipped(b'{"id": 1}', ["a.jsonl", "__MACOSX/._a.jsonl", ".DS_Store"]), SCHEMA, "a.zip").rows == [(1,)]
    assert "holds 2 files" in refusal(zipped(DATA, ["a.csv", "b.csv"]), SCHEMA, "a.zip")


def test_settings_override_the_name():
    runtime = {"content": {"compression": "gzip"}, "serialization": {"format": "jsonl"}}
    assert load(gzip.compress(b'{"id": 1}'), SCHEMA, "a.csv", **runtime).rows == [(1,)]


@pytest.mark.parametrize("error", [OutageError("gone"), OSError("reset"), OSError(errno.ENOSPC, "full")])
@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.parquet", "a.xlsx", *(f"a.csv.{end}" for end in PACKERS)])
def test_an_outage_is_not_the_file_s_fault(name, error):
    start = [PACKERS.get(name.rpartition(".")[2], lambda _: b'[{"id": 1},')(DATA)[:11]]

    class Failing:
        def read(self, size):
            if start:
                return start.pop()
            raise error

    with pytest.raises(type(error)) as caught:
        list(read_chunks(Failing(), InputFile(name, 0, Failing), options_for(SCHEMA)))
    assert caught.value is error


def test_a_zip_method_that_is_not_read_is_named():
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        archive.writestr("a.csv", "id\n1\n")
        archive.infolist()[0].compress_type = 9
    assert "Deflate64 is not read" in refusal(output.getvalue(), SCHEMA, "a.zip")
