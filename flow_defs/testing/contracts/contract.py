"""What the suites share."""

from abc import ABC
from pathlib import Path

import pytest

from flow_defs.testing.sandbox import Sandbox


class Contract(ABC):  # noqa: B024
    @pytest.fixture
    def box(self, tmp_path: Path) -> Sandbox:
        return Sandbox(tmp_path / "project")
