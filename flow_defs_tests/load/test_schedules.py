"""The same deliveries give the same tables, in any order. benchmarks/schedules.py plays many more."""

import uuid

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from flow_defs_tests.load.in_order_model import KINDS
from flow_defs_tests.load.schedules import play
from flow_defs_tests.sandbox import Sandbox


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("back_end", "examples"), [("delta", 8), ("postgres", 2)])
def test_any_schedule_gives_the_tables_of_an_in_order_model(tmp_path, request, kind, back_end, examples):
    url = request.getfixturevalue("database_url") if back_end == "postgres" else None

    # A smaller seed is no simpler schedule, so there is nothing to shrink.
    @settings(max_examples=examples, phases=[Phase.generate])
    @given(st.integers(0, 2**32))
    def check(seed):
        box = Sandbox(tmp_path / uuid.uuid4().hex)
        play(box.on_postgres(url) if url else box, seed, kind, kills=0.1)

    check()
