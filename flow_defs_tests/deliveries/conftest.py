import pytest


@pytest.fixture(params=["delta", "postgres"])
def either(request, box):
    """A project whose targets are Delta tables, and then one with PostgreSQL."""
    return box.on_postgres(request.getfixturevalue("database_url")) if request.param == "postgres" else box
