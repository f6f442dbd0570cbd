"""Labelled tab-separated values: one record on each line, as `label:value` fields."""

from pydantic import Field

from flow_defs.formats.records import LineReader
from flow_defs.plugins import FormatPlugin
from flow_defs.records.batch import BadRecord
from flow_defs.spec.model import Model


class LtsvOptions(Model):
    separator: str = Field("\t", min_length=1, description="What stands between two fields.")


def parse_line(line: str, options: LtsvOptions) -> dict[str, str]:
    record = {}
    for field in filter(None, line.split(options.separator)):
        label, colon, value = field.partition(":")
        if not (label and colon):
            raise BadRecord("no_label", "a field does not start with a label and a colon.")
        if label in record:
            raise BadRecord("repeated_label", "two fields have the same label.")
        record[label] = value
    return record


LTSV = FormatPlugin(implementation=LineReader("ltsv", parse_line), config=LtsvOptions, extensions=("ltsv",))
