"""A source's schema."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from flow_defs.spec.column_types import ColumnType, kind_of
from flow_defs.spec.model import Model, Timezone
from flow_defs.spec.runtime import OneOrMany

NUMBER_KINDS = ("int", "float", "decimal")
_TYPES_BY_SETTING = {
    "format": ("date", "timestamp"),
    "timezone": ("timestamp",),
    "decimal_mark": NUMBER_KINDS,
    "min": (*NUMBER_KINDS, "date", "timestamp"),
    "max": (*NUMBER_KINDS, "date", "timestamp"),
}


class SchemaField(Model):
    """One field of a source. A bare type, as in `ZIP: string`, is short for `{type: string}`."""

    type: ColumnType = Field(description="string, int, float, decimal(p,s), bool, date, timestamp or json.")
    required: bool = Field(False, description="A record without a value here is bad.")
    optional: bool = Field(False, description="The column may be absent. An upsert then leaves the stored value.")
    aliases: tuple[str, ...] = Field((), description="Other names that the column may have.")
    path: str | None = Field(None, description="Where the value lies in nested data, such as customer.id.")
    format: Annotated[tuple[str, ...], OneOrMany] | None = Field(
        None,
        min_length=1,
        description="How a date or timestamp is written, such as %d/%m/%Y; or epoch_seconds, epoch_millis, "
        "epoch_micros, epoch_days or excel_serial.",
    )
    timezone: Timezone | None = Field(None, description="The zone of timestamps without an offset. UTC if unset.")
    decimal_mark: Literal[".", ","] | None = Field(None, description="The other of the two then groups thousands.")
    strip: str | None = Field(None, min_length=1, description="Characters to take off both ends, such as £$.")
    min: str | None = Field(None, description="The least value allowed.")
    max: str | None = Field(None, description="The greatest value allowed.")
    pattern: str | None = Field(None, description="A regular expression that the whole text must match.")
    values: tuple[str, ...] | None = Field(None, min_length=1, description="The only values allowed.")

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        return {"type": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _settings_suit_the_type(self) -> Self:
        for setting, kinds in _TYPES_BY_SETTING.items():
            if getattr(self, setting) is not None and kind_of(self.type) not in kinds:
                raise ValueError(f"`{setting}` is for {', '.join(kinds)} fields, not {self.type}")
        return self
