import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from flow_defs.problems import FlowError
from flow_defs.usercode.runner import StepRaised, UserCode

TABLE = pa.table({"n": [1, 2], "name": ["private", "other"]})


def column(code, reference="steps.py:step", table=TABLE, **lookups):
    return code.call(reference, table, lookups).table["n"].to_pylist()


def test_changing_the_input_or_a_lookup_does_not_reach_later_calls(write, either):
    write("""
        def step(df, extra):
            df.loc[0, "n"] += 10
            extra.iloc[0, 0] += 100
            df["n"] += extra["n"].iloc[0]
            del extra["n"]
            return df
    """)
    extra = pa.table({"n": [1000]})
    assert column(either, extra=extra) == column(either, extra=extra) == [1111, 1102]
    assert column(either, extra=pa.table({"n": [2000]})) == [2111, 2102]


def test_an_exception_is_split_into_what_may_be_logged_and_what_may_not(write, either):
    write("def parse(text):\n    raise ValueError(f'bad: {text}\\nsecond line')", "clean/parsing.py")
    write("import parsing\ndef step(df): return df.name.map(parsing.parse)", "clean/steps.py")
    with pytest.raises(StepRaised) as caught:
        column(either, "clean/steps.py:step")
    raised = caught.value
    assert str(raised) == raised.summary == "ValueError at clean/parsing.py line 3"
    assert (raised.detail, raised.outage) == ("bad: private\nsecond line", False)


@pytest.mark.parametrize(
    ("statement", "outage"),
    [
        ("raise MemoryError", True),
        ("raise ConnectionResetError", True),
        ("raise TimeoutError", True),
        ("raise OSError(28, 'No space left on device')", True),
        ("open('/no/such/model.bin')", True),
        ("raise RuntimeError from ConnectionRefusedError()", True),
        ("import urllib.error; raise urllib.error.HTTPError('', 503, '', None, None)", True),
        ("import urllib.error; raise urllib.error.HTTPError('', 404, '', None, None)", False),
        ("import gzip; gzip.decompress(b'not gzip')", False),
        ("open('x' * 5000)", False),
        ("sys.exit(3)", False),
        ("df['absent']", False),
    ],
)
def test_an_outage_is_told_from_a_bad_record(write, code, statement, outage):
    write(f"def step(df): {statement}")
    with pytest.raises(StepRaised, match=r"steps\.py line 2") as caught:
        column(code)
    assert caught.value.outage is outage


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def step(df:", r"steps.py does not import: .* at steps.py line 2"),
        ("import no_such_package", r"No module named 'no_such_package'.*options.packages"),
        ("def step(df, rates): import no_such_package", r"line 2: No module named 'no_such_package'"),
        ("int('private')", r"does not import: ValueError at steps.py line 2\.$"),
        ("step = 1", "has no function 'step'"),
        ("def step(df): return df", r"Write it as `def step\(frame, rates\)`"),
        ("def step(df, rates, more): return df", "missing a required argument: 'more'"),
        ("async def step(df, rates): return df", "is async"),
    ],
)
def test_code_that_cannot_be_called_is_no_records_fault(write, code, source, message):
    write(source)
    with pytest.raises(FlowError, match=message):
        column(code, rates=TABLE)


def test_a_missing_file_is_named(either):
    with pytest.raises(FlowError, match=r"steps\.py is not a Python file in the project"):
        column(either)


def test_projects_in_one_process_keep_their_own_modules(write, tmp_path):
    for project, number in [("a", 1), ("b", 2)]:
        write(f"N = {number}", f"{project}/shared/settings.py")
        write(f"N = {number * 10}", f"{project}/near.py")
        write(
            """
            from . import near
            def step(df):
                from shared.settings import N
                return df.assign(n=N + near.N)
            """,
            f"{project}/csv.py",
        )
    path = list(sys.path)
    a, b = UserCode(tmp_path / "a", []), UserCode(tmp_path / "b", [])
    assert [column(code, "csv.py:step")[0] for code in (a, b, a, b)] == [11, 22, 11, 22]
    assert "shared" not in sys.modules
    assert sys.path == path


def test_an_edit_is_seen_by_the_next_run_only(write, code, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write("from sibling import N\ndef step(df): return df.assign(n=N)")
    seen = []
    for number in (1, 2):
        write(f"N = {number}", "sibling.py")
        os.utime(tmp_path / "sibling.py", (0, 0))
        seen.append((column(code)[0], column(UserCode(tmp_path, []))[0]))
    assert seen == [(1, 1), (1, 2)]


def test_printing_goes_to_standard_error(write, either, capfd):
    write("""
        print("importing")
        def step(df):
            print("calling")
            os.write(1, b"native\\n")
            return df
    """)
    column(either)
    print("ours")
    assert capfd.readouterr() == ("ours\n", "importing\ncalling\nnative\n")


def test_threads_take_turns(write, either):
    write("""
        import time
        inside = []
        def step(df):
            inside.append(df)
            time.sleep(0.001)
            return df.assign(n=df.n * len(inside) + (inside.pop() is not df))
    """)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: column(either, table=pa.table({"n": [n]}))[0], range(24))
    assert list(results) == list(range(24))


def test_importing_the_runner_is_light():
    check = "import sys, flow_defs.usercode.runner; print({'pandas', 'pyarrow', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
