"""Labelled tab-separated values: one record on each line, as `label:value` fields."""

import re

from pydantic import Field

from flow_defs.plugin_api import BadRecord, FormatPlugin, LineReader, Model

# Labels are shown in messages, so free text must not pass for one.
LABEL = re.compile(r"[\w.-]+")


class LtsvOptions(Model):
    separator: str = Field("\t", min_length=1, description="What stands between two fields.")


def parse_line(line: str, options: LtsvOptions) -> dict[str, str]:
    record = {}
    for field in filter(None, line.split(options.separator)):
        label, colon, value = field.partition(":")
        if not (colon and LABEL.fullmatch(label)):
            raise BadRecord("no_label", "a field does not start with a label and a colon.")
        if label in record:
            raise BadRecord("repeated_label", "two fields have the same label.")
        record[label] = value
    return record


LTSV = FormatPlugin(implementation=LineReader("ltsv", parse_line), config=LtsvOptions, extensions=("ltsv",))
