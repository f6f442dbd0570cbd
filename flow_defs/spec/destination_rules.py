"""What an entry of `errors.to` and its system must agree on."""

import re
from collections.abc import Iterator

from flow_defs import plugins
from flow_defs.plugins import AddressRule
from flow_defs.problems import suggest
from flow_defs.spec.runtime import Destination
from flow_defs.spec.settings import Settings

_ADDRESS_KEYS = [key for key in Destination.model_fields if key != "system"]


def check_destination(destination: Destination, settings: Settings) -> Iterator[str]:
    name = destination.system
    system = settings.systems.get(name)
    if system is None:
        yield f"unknown system '{name}'. {suggest(name, settings.systems)}"
        return
    if system.destination_name not in plugins.destinations:
        receivers = [system_type for system_type in plugins.system_types() if system_type in plugins.destinations]
        yield f"'{name}' is a {system.type} system. Error records go to one of type {', '.join(receivers)}"
        return
    rule = plugins.destinations[system.destination_name].address
    mistakes = list(_address_mistakes(destination, rule, f"the {system.type} system '{name}'"))
    yield from mistakes or system.destination_mistakes(name, getattr(destination, rule.key))


def _address_mistakes(destination: Destination, rule: AddressRule, subject: str) -> Iterator[str]:
    wrong_keys = [key for key in _ADDRESS_KEYS if key != rule.key and getattr(destination, key) is not None]
    for key in wrong_keys:
        yield f"{subject} takes `{rule.key}`, not `{key}`"
    address = getattr(destination, rule.key)
    if address is None and rule.is_required and not wrong_keys:
        yield f"{subject} needs `{rule.key}`"
    if address is not None and not _allows(rule, address):
        yield f"`{rule.key}` for {subject} {rule.description}"


def _allows(rule: AddressRule, address: str) -> bool:
    if rule.is_lower_case and address != address.lower():
        return False
    matches = re.fullmatch(rule.pattern, address, re.ASCII) is not None
    return matches and address.isprintable() and len(address.encode()) <= rule.max_bytes
