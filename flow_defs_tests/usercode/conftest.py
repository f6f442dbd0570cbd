import textwrap
import zipfile

import pytest

from flow_defs.usercode.runner import UserCode

IMPORTS = (
    "import datetime as dt, os, sys; from decimal import Decimal; import numpy as np, pandas as pd, pyarrow as pa\n"
)


def build_wheel(folder, name, version):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{name}/__init__.py", f"VERSION = {version!r}\n")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def wheels(tmp_path_factory, monkeypatch):
    """The installer sees these wheels and no network."""
    folder = tmp_path_factory.mktemp("wheels")
    for name, version in [("greeting", "1.0"), ("greeting", "2.0"), ("pydantic", "0.1"), ("pandas", "0.1")]:
        build_wheel(folder, name, version)
    monkeypatch.setenv("UV_FIND_LINKS", str(folder))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(folder / "cache"))
    return folder


@pytest.fixture
def write(tmp_path):
    """Writes a file of the project. Its own first line is line 2."""

    def write(source, name="steps.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(IMPORTS + textwrap.dedent(source).lstrip("\n"))

    return write


@pytest.fixture
def code(tmp_path):
    with UserCode(tmp_path, []) as code:
        yield code


@pytest.fixture(params=[[], ["greeting==1.0"]], ids=["in process", "worker"])
def either(request, tmp_path, wheels):
    with UserCode(tmp_path, request.param) as code:
        yield code
