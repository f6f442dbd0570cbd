"""The contract suites for plugins, and the project that they run in. They need the extra `testing`.

Subclass a contract under a name that starts with Test, and pytest runs it: see docs/extending.md.
"""

import pytest

pytest.register_assert_rewrite(f"{__name__}.contracts", f"{__name__}.sandbox", f"{__name__}.kills")

from flow_defs.testing.contracts.destinations import DestinationContract  # noqa: E402
from flow_defs.testing.contracts.formats import FormatContract  # noqa: E402
from flow_defs.testing.contracts.sources import SourceContract  # noqa: E402
from flow_defs.testing.contracts.stores import StoreContract  # noqa: E402
from flow_defs.testing.contracts.targets import TargetContract  # noqa: E402
from flow_defs.testing.sandbox import Sandbox  # noqa: E402

__all__ = ["DestinationContract", "FormatContract", "Sandbox", "SourceContract", "StoreContract", "TargetContract"]
