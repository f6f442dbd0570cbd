"""How deltalake reaches a store: with the settings that boto3 settled on, so that both libraries see one bucket."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from flow_defs.storage.local import LocalStore
from flow_defs.storage.store import Store

_ENVIRONMENT_LOCK = threading.Lock()


def table_uri(store: Store, name: str) -> str:
    return (store.root / name).as_uri() if isinstance(store, LocalStore) else quote(store.locate(name), safe=":/")


@contextmanager
def with_options(store: Store) -> Iterator[dict[str, str] | None]:
    """Open the table inside the block."""
    if isinstance(store, LocalStore):
        yield None
        return
    remote: Any = store
    access = remote.access()
    options = {"region": access.region, "max_retries": "2", "retry_timeout": "30s"}
    options |= {"access_key_id": access.access_key, "secret_access_key": access.secret_key}
    if access.token:
        options["session_token"] = access.token
    if access.endpoint_url:
        options |= {
            "endpoint": access.endpoint_url,
            "allow_http": str(access.endpoint_url.startswith("http://")).lower(),
        }
    if access.ca_bundle is None:
        yield options
        return
    with _trusting(access.ca_bundle):
        yield options


@contextmanager
def _trusting(ca_bundle: str) -> Iterator[None]:
    """deltalake has no option for this. It reads the variable whenever it makes a client."""
    with _ENVIRONMENT_LOCK:
        before = os.environ.get("SSL_CERT_FILE")
        os.environ["SSL_CERT_FILE"] = ca_bundle
        try:
            yield
        finally:
            if before is None:
                del os.environ["SSL_CERT_FILE"]
            else:
                os.environ["SSL_CERT_FILE"] = before
