"""Which source fields the keys of a pipeline's outputs come from."""

from flow_defs.sources.run import Run
from flow_defs.sources.selection import KeyFields
from flow_defs.transform.binding import bind


def key_fields(run: Run) -> list[KeyFields]:
    """Of each keyed output, unless a Python step hides them."""
    settings, found = run.services.settings, []
    with run.services.sql() as sql:
        shape = bind(sql, run.pipeline, settings, run.runtime)
    for output, columns in zip(run.pipeline.outputs, shape.outputs, strict=True):
        key = [columns[name] for name in settings.targets[output.target].key if columns and name in columns]
        if any(column.type for column in key):
            used = frozenset(field for column in key for field in column.sources)
            copied = frozenset(field for column in key if column.is_copy for field in column.sources)
            found.append(KeyFields(used, copied))
    return found
