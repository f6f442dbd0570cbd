"""The array behind each column that a step is given."""

import datetime as dt
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from flow_defs.usercode.values import is_null

# From here on a float cannot tell one integer from the next.
FIRST_INEXACT = 2**53


class ExactArray(pd.arrays.ArrowExtensionArray):  # type: ignore[misc]
    @classmethod
    def _box_pa(cls, value: Any, pa_type: pa.DataType | None = None) -> Any:
        """Checks values on their way into a column, since Arrow would cut 0.5 to 0, and a timestamp to its day."""
        cuts = pa_type is not None and (pa.types.is_integer(pa_type) or pa.types.is_date(pa_type))
        if cuts and any(map(_would_be_cut, value if pd.api.types.is_list_like(value) else [value])):
            raise TypeError(f"A column of {pa_type} cannot hold this value exactly. Change its type with astype first.")
        return super()._box_pa(value, pa_type)

    def shift(self, periods: int = 1, fill_value: Any = None) -> Any:
        self._box_pa(fill_value, self._pa_array.type)
        return super().shift(periods, fill_value)

    def _dt_strftime(self, format: str) -> "ExactArray":
        """Formats with Python's strftime, since Arrow's %S includes the fraction, and it has no %f."""
        texts = [None if value is None else value.strftime(format) for value in self._pa_array.to_pylist()]
        return ExactArray(pa.array(texts, pa.string()))


def _would_be_cut(value: Any) -> bool:
    if is_null(value):
        return False
    if isinstance(value, float | np.floating):
        return abs(float(value)) >= FIRST_INEXACT or not float(value).is_integer()
    if isinstance(value, Decimal):
        return value != value.to_integral_value()
    return isinstance(value, dt.datetime) and value.time() != dt.time.min
