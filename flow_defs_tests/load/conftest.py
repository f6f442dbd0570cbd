import pytest

from flow_defs_tests.load.two_tables import ID


@pytest.fixture
def two(anywhere):
    anywhere.target("a", ID).target("b", ID).pipeline("p", ID, ["a", "b"], runtime={"errors": {"mode": "forgiving"}})
    return anywhere
