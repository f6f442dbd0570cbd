"""Checks a field's settings when the project loads. Polars is imported only for those that need it."""

from flow_defs.problems import UsageError
from flow_defs.spec.fields import BASE64, SchemaField
from flow_defs.transform.conversion.date_patterns import SERIAL_FORMATS, pattern_of


def check_field(name: str, field: SchemaField) -> list[tuple[str, str]]:
    """The setting and the message for each mistake."""
    for date_format in field.format or ():
        try:
            if date_format not in (*SERIAL_FORMATS, BASE64):
                pattern_of(date_format)
        except ValueError as error:
            return [("format", f"the format of {name} cannot be used: {error}")]
    found = []
    if field.timezone not in (None, "UTC") and not _is_known_zone(field.timezone):
        return [("timezone", f"the time zone of {name} is not known; use a name such as Europe/Lisbon")]
    if field.pattern is not None and (reason := _pattern_flaw(field.pattern)):
        found.append(("pattern", f"the pattern of {name} is not a usable regular expression: {reason}"))
    if (field.min, field.max, field.values) != (None, None, None):
        found += _check_values(name, field)
    return found


def _is_known_zone(timezone: str | None) -> bool:
    import polars as pl

    try:
        pl.Series([0], dtype=pl.Datetime).dt.replace_time_zone(timezone)
    except pl.exceptions.PolarsError:
        return False
    return True


def _pattern_flaw(pattern: str) -> str | None:
    import polars as pl

    from flow_defs.transform.conversion.constraints import whole_match

    try:
        for form in (pattern, whole_match(pattern)):
            pl.Series([""]).str.contains(form)
    except pl.exceptions.PolarsError as error:
        lines = str(error).splitlines()
        return next((line.removeprefix("error: ") for line in lines if line.startswith("error: ")), lines[0])
    return None


def _check_values(name: str, field: SchemaField) -> list[tuple[str, str]]:
    from flow_defs.transform.conversion.constraints import typed_setting

    settings = {"min": field.min, "max": field.max, "values": field.values}
    found, typed = [], {}
    for setting, given in settings.items():
        if given is not None:
            try:
                typed[setting] = typed_setting((given,) if isinstance(given, str) else given, field)
            except UsageError as error:
                found.append((setting, f"in `{setting}` of {name}, {error}"))
    if "min" in typed and "max" in typed and (typed["min"] > typed["max"]).any():
        found.append(("min", f"`min` of {name} is greater than its `max`"))
    return found
