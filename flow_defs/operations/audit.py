"""Who has revealed, corrected or dismissed records. It lies in the error store, and has no record's value."""

import getpass
import json
import os
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, TypedDict

from flow_defs.services import Services

Act = Literal["revealed", "corrected", "dismissed"]


class AuditEntry(TypedDict):
    time: str
    user: str
    act: Act
    what: str
    # The ids of the error records, or the paths of the files, where they were chosen singly.
    items: list[str]


def local_user() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"user {os.getuid()}"


def record_act(services: Services, pipeline: str, user: str, act: Act, what: str, items: list[str]) -> None:
    now = datetime.now(UTC)
    entry = AuditEntry(time=now.isoformat(timespec="seconds"), user=user, act=act, what=what, items=items)
    name = f"{now:%Y%m%dT%H%M%S.%f}-{uuid.uuid4().hex[:8]}"
    services.error_store.write(f"{pipeline}/audit/{name}.json", json.dumps(entry).encode())


def latest_acts(services: Services, pipeline: str, count: int) -> list[AuditEntry]:
    paths = sorted((entry.path for entry in services.error_store.list(f"{pipeline}/audit")), reverse=True)
    return [json.loads(services.error_store.read(path)) for path in paths[:count]]
