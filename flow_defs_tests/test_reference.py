import runpy
from pathlib import Path


def test_the_reference_is_current():
    generator = runpy.run_path(str(Path(__file__).parents[1] / "docs/make_reference.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["reference"](), "python docs/make_reference.py"
