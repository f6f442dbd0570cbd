"""A source's schema."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from flow_defs.spec.column_types import ColumnType, kind_of
from flow_defs.spec.model import Model, Timezone
from flow_defs.spec.runtime import OneOrMany

NUMBER_KINDS = ("int", "float", "decimal")
BASE64 = "base64"
_LAST_POSITION = 1_000_000
_TYPES_BY_SETTING = {
    "format": ("date", "timestamp"),
    "timezone": ("timestamp",),
    "decimal_mark": NUMBER_KINDS,
    "scale": ("decimal", "float"),
    "min": (*NUMBER_KINDS, "date", "timestamp"),
    "max": (*NUMBER_KINDS, "date", "timestamp"),
}


def _span(at: tuple[int, ...]) -> tuple[int, ...]:
    if len(at) != 2 or not 1 <= at[0] <= at[1] <= _LAST_POSITION:
        raise ValueError(f"give [FIRST, LAST], from 1 to {_LAST_POSITION:,}: the second is a position, not a length")
    return at


class SchemaField(Model):
    """One field of a source. A bare type, as in `ZIP: string`, is short for `{type: string}`."""

    type: ColumnType = Field(description="string, int, float, decimal(p,s), bool, date, timestamp or json.")
    required: bool = Field(False, description="A record without a value here is bad.")
    optional: bool = Field(False, description="The column may be absent. An upsert then leaves the stored value.")
    aliases: tuple[str, ...] = Field((), description="Other names that the column may have.")
    path: str | None = Field(None, description="Where the value lies in nested data, such as customer.id.")
    at: Annotated[tuple[int, ...], AfterValidator(_span)] | None = Field(
        None, description="In a fixed-width file, [FIRST, LAST]: its characters, counted from 1."
    )
    scale: int | None = Field(None, ge=0, le=38, description="Implied decimals: with 2, 0001250 is 12.50.")
    format: Annotated[tuple[str, ...], OneOrMany] | None = Field(
        None,
        min_length=1,
        description="How a date or timestamp is written, such as %d/%m/%Y; or epoch_seconds, epoch_millis, "
        "epoch_micros, epoch_days or excel_serial. For a decimal in a change event without its schema, base64.",
    )
    timezone: Timezone | None = Field(None, description="The zone of timestamps without an offset. UTC if unset.")
    decimal_mark: Literal[".", ","] | None = Field(None, description="The other of the two then groups thousands.")
    strip: str | None = Field(None, min_length=1, description="Characters to take off both ends, such as £$.")
    min: str | None = Field(None, description="The least value allowed.")
    max: str | None = Field(None, description="The greatest value allowed.")
    pattern: str | None = Field(None, description="A regular expression that the whole text must match.")
    values: tuple[str, ...] | None = Field(None, min_length=1, description="The only values allowed.")
    sensitive: bool = Field(False, description="Mask it in flow errors, flow preview and error destinations.")

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        return {"type": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _settings_suit_the_type(self) -> Self:
        for setting, kinds in _TYPES_BY_SETTING.items():
            if setting == "format" and self.format == (BASE64,):
                kinds = ("decimal",)
            if getattr(self, setting) is not None and kind_of(self.type) not in kinds:
                raise ValueError(f"`{setting}` is for {', '.join(kinds)} fields, not {self.type}")
        if self.scale and self.decimal_mark:
            raise ValueError("a number with a `scale` has no `decimal_mark`")
        return self
