import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow as pa
import pytest
from pydantic import ValidationError

from flow_defs.problems import FlowError, OutageError
from flow_defs.spec.options import Options
from flow_defs.usercode import environment
from flow_defs.usercode.runner import UserCode
from flow_defs_tests.servers.processes import free_port

TABLE = pa.table({"n": [1]})
pytestmark = pytest.mark.usefixtures("wheels")


def row(code, table=TABLE):
    return code.call("steps.py:step", table, {}).table.to_pylist()[0]


@pytest.fixture
def installs(monkeypatch):
    calls = []
    uv = environment.find_uv_bin()
    monkeypatch.setattr(environment, "find_uv_bin", lambda: calls.append(uv) or uv)
    return calls


@pytest.mark.parametrize("pin", ["a==1", "Foo_bar.x==1.0rc1", "a[b, c] == 2!1.0.post1+cpu"])
def test_a_pin_is_accepted(pin):
    assert Options(packages=[pin]).packages == (pin,)


@pytest.mark.parametrize(
    "pin",
    [
        *("", "a", "a>=1", "a==1.*", "a===1", "a==1,<2", "a==latest", "a==1; os_name=='posix'", "a==1\nb==2"),
        *("a @ https://example.com/a.whl", "./a", "a-1-py3-none-any.whl", "-e .", "--pre==1", "a==1 --no-deps"),
    ],
)
def test_anything_else_is_refused(pin):
    with pytest.raises(ValidationError, match="write name==version"):
        Options(packages=[pin])


def test_a_package_is_pinned_once():
    with pytest.raises(ValidationError, match="'a-b' is pinned more than once"):
        Options(packages=["a_b==1", "A.B[x]==2"])


def test_two_sets_pin_different_versions_and_win_over_ours(write, tmp_path):
    write("import greeting, pydantic\ndef step(df): return df.assign(g=greeting.VERSION, p=pydantic.VERSION)")
    with (
        UserCode(tmp_path, ["greeting==1.0", "pydantic==0.1"]) as old,
        UserCode(tmp_path, ["greeting==2.0"]) as new,
    ):
        assert row(old) == {"n": 1, "g": "1.0", "p": "0.1"}
        assert (row(new)["g"], row(new)["p"][0]) == ("2.0", "2")
    with pytest.raises(FlowError, match="No module named 'greeting'"):
        row(UserCode(tmp_path, []))


def test_a_pinned_pandas_wins_even_if_it_cannot_work(tmp_path):
    with pytest.raises(FlowError, match="pandas and pyarrow do not import with the pins"):
        row(UserCode(tmp_path, ["pandas==0.1"]))


def test_a_set_is_installed_once_however_it_is_spelt_and_whoever_races(tmp_path, installs):
    sets = [["greeting==1.0", "pydantic==0.1"], ["pydantic == 0.1", "Greeting==1.0"]] * 2
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda pins: UserCode(tmp_path, pins).prepare(), sets))
    UserCode(tmp_path, sets[0]).prepare()
    assert len(installs) == 1


def test_what_a_killed_build_left_is_not_used(tmp_path):
    folder = environment.ensure_environment(tmp_path, ["greeting==1.0"])
    draft = folder.rename(folder.with_suffix(".draft"))
    (draft / "greeting" / "__init__.py").unlink()
    assert environment.ensure_environment(tmp_path, ["greeting==1.0"]) == folder
    assert (folder / "greeting" / "__init__.py").exists()


def test_a_failed_install_gives_the_reason_and_is_tried_again(tmp_path, installs):
    for _ in range(2):
        with pytest.raises(FlowError, match=r"(?s)Could not install greeting==3\.0.*No solution"):
            UserCode(tmp_path, ["greeting==3.0"]).prepare()
    assert len(installs) == 2


def test_a_failed_install_does_not_show_the_indexs_credentials(tmp_path, monkeypatch):
    address = f"127.0.0.1:{free_port()}"
    monkeypatch.delenv("UV_OFFLINE")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("UV_INDEX_URL", f"http://s3cr3t:s3cr3t@{address}/s3cr3t/simple")
    with pytest.raises(FlowError, match=address) as caught:
        UserCode(tmp_path, ["absent==1.0"]).prepare()
    assert "s3cr3t" not in str(caught.value)


def test_a_dead_worker_is_an_outage_and_is_replaced_and_ended(write, tmp_path):
    write("def step(df): return df.assign(pid=os.getpid()) if df.n[0] else os.kill(os.getpid(), 9)")
    with UserCode(tmp_path, ["greeting==1.0"]) as code:
        with pytest.raises(OutageError, match="ended by signal 9"):
            row(code, pa.table({"n": [0]}))
        pid = row(code)["pid"]
        assert row(code)["pid"] == pid != os.getpid()
    assert not psutil.pid_exists(pid)
