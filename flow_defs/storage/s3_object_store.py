"""How deltalake reaches a bucket: with the settings that boto3 settled on, so that both libraries see the same one."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from flow_defs.storage.s3_client import S3Credentials

_ENVIRONMENT_LOCK = threading.Lock()


@contextmanager
def options_for(credentials: S3Credentials) -> Iterator[dict[str, str]]:
    options = {"region": credentials.region, "max_retries": "2", "retry_timeout": "30s"}
    if credentials.access_key and credentials.secret_key:
        options |= {"access_key_id": credentials.access_key, "secret_access_key": credentials.secret_key}
    else:
        options["skip_signature"] = "true"
    if not credentials.verifies:
        options["allow_invalid_certificates"] = "true"
    if credentials.token:
        options["session_token"] = credentials.token
    if credentials.endpoint_url:
        options["endpoint"] = credentials.endpoint_url
        options["allow_http"] = str(credentials.endpoint_url.startswith("http://")).lower()
    with _trusting(credentials.ca_bundle) if credentials.ca_bundle else nullcontext():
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
