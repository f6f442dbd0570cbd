import pytest

from flow_defs.spec.fields import SchemaField
from flow_defs.transform.conversion.rules import check_field


@pytest.mark.parametrize(
    ("field", "setting", "words"),
    [
        ({"type": "string", "pattern": "a)(b"}, "pattern", "unopened group"),
        ({"type": "string", "pattern": "(?=a)a"}, "pattern", "look-around"),
        ({"type": "date", "format": "dd/mm/yyyy"}, "format", "%d/%m/%Y"),
        ({"type": "date", "format": "%d/%M/%Y"}, "format", "%m is the month"),
        ({"type": "date", "format": "%Y-%q"}, "format", "%q is not"),
        ({"type": "timestamp", "format": "%F %I:%M"}, "format", "%p"),
        ({"type": "int", "min": "0.5"}, "min", "not a value of the type int"),
        ({"type": "date", "max": "today"}, "max", "'today'"),
        ({"type": "int", "min": 2, "max": 1}, "min", "greater"),
        ({"type": "bool", "values": ["yes", "maybe"]}, "values", "'maybe'"),
    ],
)
def test_a_mistake_is_named(field, setting, words):
    [(found, message)] = check_field("f", SchemaField(**field))
    assert found == setting
    assert words in message


def test_sound_settings_pass():
    field = SchemaField(
        type="timestamp", format="%d/%m/%Y", timezone="Europe/Lisbon", min="2020-01-01", max="01/02/2030"
    )
    assert check_field("f", field) == []
