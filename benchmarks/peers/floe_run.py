"""Floe into Delta, with a reject file."""

import json
import sys
from pathlib import Path

import floe

source, out = sys.argv[1:]
types = {"id": "int64", "birth_date": "date", "balance": "float64", "active": "boolean", "updated_at": "datetime"}
with Path(source).open() as file:
    columns = [{"name": name, "type": types.get(name, "string")} for name in file.readline().strip().split(",")]
entity = {
    "name": "patient",
    "source": {"format": "csv", "path": source, "options": {"header": True, "separator": ","}, "cast_mode": "strict"},
    "sink": {
        "accepted": {"format": "delta", "path": f"{out}/patient"},
        "rejected": {"format": "csv", "path": f"{out}/rejects"},
    },
    "policy": {"severity": "reject"},
    "schema": {"columns": columns},
}
config = Path(out, "floe.yml")
config.write_text(json.dumps({"version": "0.1", "report": {"path": f"{out}/report"}, "entities": [entity]}))
floe.run(str(config))
