"""Writes the samples with a release's own code: python -m flow_defs_tests.ledger.make_samples COMMIT [SAMPLE ...]

Run it once for each format, and keep the older folders. It needs git and PostgreSQL's programs.
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


def write_with(commit, names):
    with tempfile.TemporaryDirectory() as folder:
        code = subprocess.check_output(["git", "archive", commit], cwd=HERE.parent.parent)
        with tarfile.open(fileobj=io.BytesIO(code)) as archive:
            archive.extractall(folder, filter="data")
        for name in ("situations.py", "samples.py"):
            shutil.copy(HERE / name, Path(folder, "flow_defs_tests/ledger"))
        command = [sys.executable, "-m", "flow_defs_tests.ledger.situations", HERE, *names]
        environment = os.environ | {"PYTHONPATH": folder, "DAGSTER_DISABLE_TELEMETRY": "1"}
        environment.pop("DAGSTER_HOME", None)
        subprocess.run(command, cwd=folder, env=environment, check=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    write_with(sys.argv[1], sys.argv[2:])
