"""What an entry of `errors.to` and its system must agree on."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from flow_defs.problems import suggest
from flow_defs.spec.runtime import Destination
from flow_defs.spec.settings import Settings
from flow_defs.spec.systems import EventHubSystem, FilesSystem


class _Place(NamedTuple):
    """The key that says where in a system the records go, and the names that the service allows."""

    key: str
    pattern: str
    most_bytes: int
    rule: str


_PLACES = {
    "files": _Place(
        "path",
        r"(?!/)(?!(.*/)?\.\.(/|$))(?!.*://)[^\\]+",
        800,
        "is a folder inside the system, with forward slashes and without `..`",
    ),
    "kafka": _Place("topic", r"(?!\.\.?$)[\w.-]+", 249, "has 1 to 249 characters of A-Z a-z 0-9 . _ -"),
    "eventhub": _Place(
        "topic",
        r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?",
        249,
        "has 1 to 249 characters of A-Z a-z 0-9 . _ - and a letter or digit at each end",
    ),
    "kinesis": _Place("stream", r"[\w.-]+", 128, "has 1 to 128 characters of A-Z a-z 0-9 . _ -"),
    "mqtt": _Place("topic", r"(?!\$)[^+#]+", 65535, "has no + or #, and does not start with $"),
    "pubsub": _Place(
        "topic",
        r"(?!goog)[A-Za-z][\w.~+%-]{2,}",
        255,
        "has 3 to 255 characters of A-Z a-z 0-9 . _ - ~ + %, and starts with a letter but not with goog",
    ),
    "elasticsearch": _Place(
        "index",
        r'(?![-_+.])[^\\/*?"<>| ,#:]+',
        255,
        'has 1 to 255 bytes in lower case, without spaces or \\ / * ? " < > | , # : and does not start with - _ + .',
    ),
}
_KEYS = dict.fromkeys(place.key for place in _PLACES.values())


def check_destination(destination: Destination, settings: Settings) -> Iterator[str]:
    name = destination.system
    system = settings.systems.get(name)
    if system is None:
        yield f"unknown system '{name}'. {suggest(name, settings.systems)}"
        return
    place = _PLACES.get(system.type)
    if place is None:
        yield f"'{name}' is a {system.type} system. Error records go to one of type {', '.join(_PLACES)}"
        return
    subject = f"the {system.type} system '{name}'"
    others = [key for key in _KEYS if key != place.key and getattr(destination, key) is not None]
    for key in others:
        yield f"{subject} takes `{place.key}`, not `{key}`"
    value = getattr(destination, place.key)
    if value is None:
        if not others and system.type != "files":
            yield f"{subject} needs `{place.key}`"
    elif not _allows(place, value):
        yield f"`{place.key}` for {subject} {place.rule}"
    elif isinstance(system, EventHubSystem) and system.part("EntityPath").lower() not in ("", value.lower()):
        yield f"the connection string of '{name}' is for another event hub: `topic` must be its EntityPath"
    if isinstance(system, FilesSystem) and system.url.startswith("gs://") and system.region:
        yield f"{subject} is a gs:// bucket, which takes no `region`"


def _allows(place: _Place, name: str) -> bool:
    if place.key == "index" and name != name.lower():
        return False
    matches = re.fullmatch(place.pattern, name, re.ASCII) is not None
    return matches and name.isprintable() and len(name.encode()) <= place.most_bytes
