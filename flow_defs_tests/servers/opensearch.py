from urllib.parse import urlsplit

import pytest
from osmem_server import OsmemServer


@pytest.fixture(scope="session")
def opensearch():
    """The port of an in-memory emulator of OpenSearch, whose bulk API is Elasticsearch's."""
    with OsmemServer.start() as server:
        yield urlsplit(server.url).port
