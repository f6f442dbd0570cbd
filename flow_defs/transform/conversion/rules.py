"""A field's rules."""

import re

from flow_defs.spec.fields import SchemaField


def check_field(name: str, field: SchemaField) -> list[tuple[str, str]]:
    try:
        re.compile(field.pattern or "")
    except re.error as error:
        return [("pattern", str(error))]
    return []
