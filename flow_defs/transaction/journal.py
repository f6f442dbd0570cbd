"""Where decisions are kept: in the ledger until they are committed, and in the journal for good."""

import json
from pathlib import PurePosixPath
from typing import Any

from pydantic_core import to_json

from flow_defs.ledger.ledger import Ledger
from flow_defs.ledger.records import LoadId
from flow_defs.problems import FlowError
from flow_defs.services import Services
from flow_defs.storage.store import Store
from flow_defs.transaction.decision import FORMAT, Decision
from flow_defs.transaction.format_2 import from_format_2


def record_decision(services: Services, decision: Decision) -> None:
    """The point of no return. The journal comes first, so that every commit has an entry."""
    stored = write_journal(services.metadata_store, decision)
    services.ledger.loads.decide(decision.load, to_json(stored).decode())


def open_decision(ledger: Ledger, load: LoadId) -> Decision | None:
    """None unless the load is decided, and not yet committed."""
    text = ledger.loads.decision(load)
    return None if text is None else _parse(text, "The decision in the ledger")


def write_journal(store: Store, decision: Decision) -> dict[str, Any]:
    """The copy from which `flow recover` rebuilds a ledger. Gives the whole decision as JSON's values."""
    stored = decision.model_dump(mode="json", exclude_defaults=True)
    brief_result = {name: value for name, value in stored["result"].items() if name != "files"}
    store.write(_path(decision.load), to_json(stored | {"result": brief_result}))
    return stored


def newest_in_journal(store: Store, pipeline: str) -> LoadId | None:
    stems = (PurePosixPath(entry.path).stem for entry in store.list(f"{pipeline}/loads"))
    number = max(map(int, filter(str.isdigit, stems)), default=None)
    return None if number is None else LoadId(pipeline, number)


def has_journal(store: Store, load: LoadId) -> bool:
    return store.entry(_path(load)) is not None


def read_journal(store: Store, load: LoadId) -> Decision:
    what = f"The journal entry {store.locate(_path(load))}"
    if not has_journal(store, load):
        raise FlowError(f"{what} is missing. Restore it, or the ledger, from a backup.")
    return _parse(store.read(_path(load)), what)


def _path(load: LoadId) -> str:
    return f"{load.pipeline}/loads/{load.number}.json"


def _parse(text: str | bytes, what: str) -> Decision:
    try:
        stored = json.loads(text)
        # In the ledger, format 2 left its own number out.
        written_as = stored.get("format", 2)
        if written_as > FORMAT:
            raise FlowError(f"{what} comes from a newer Flow Defs. Upgrade to read it.")
        return Decision.model_validate(stored if written_as == FORMAT else from_format_2(stored))
    except ValueError:
        raise FlowError(f"{what} is damaged. Restore it from a backup.") from None
