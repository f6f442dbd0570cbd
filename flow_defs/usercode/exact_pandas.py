"""The DataFrame that a step is given.

Even when Arrow-backed, pandas turns integers into floats where a function's results, a row or a NumPy array
hold them next to a null or a float. These subclasses keep them whole, and last through pandas' own operations.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import localcontext
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from flow_defs.usercode.exact_array import FIRST_INEXACT, ExactArray
from flow_defs.usercode.values import Unconvertible, is_null, scalar_array

_WIDEST_DECIMAL = 76


class Series(pd.Series):  # type: ignore[misc]
    @property
    def _constructor(self) -> type["Series"]:
        return Series

    @property
    def _constructor_expanddim(self) -> type["DataFrame"]:
        return DataFrame

    def map(self, func: Any = None, na_action: str | None = None, **options: Any) -> Any:
        func = _as_function_or_series(options.pop("arg", func))
        if isinstance(func, pd.Series):
            return self._looked_up_in(func, na_action, options)
        if not callable(func) or self.empty or "engine" in options or na_action not in (None, "ignore"):
            return super().map(func, na_action, **options)
        results = [value if na_action and is_null(value) else func(value, **options) for value in self.tolist()]
        return _series(results, self.index, self.name)

    def _looked_up_in(self, lookup: pd.Series, na_action: str | None, options: dict[str, Any]) -> Any:
        if isinstance(lookup.dtype, np.dtype) and lookup.dtype.kind in "iu":
            lookup = lookup.astype(pd.ArrowDtype(pa.from_numpy_dtype(lookup.dtype)))
        keys = self.astype(object) if self.dtype.kind in "iu" else self
        return pd.Series.map(keys, lookup, na_action, **options)

    def apply(self, func: Any, args: tuple[Any, ...] = (), **options: Any) -> Any:
        if not callable(func) or isinstance(func, np.ufunc) or self.empty or "by_row" in options:
            return super().apply(func, args=args, **options)
        results = [func(value, *args, **options) for value in self.tolist()]
        if isinstance(results[0], pd.Series):
            return _frame(results, self.index)
        return _series(results, self.index, self.name)

    def fillna(self, *args: Any, **options: Any) -> Any:
        return self._widening(pd.Series.fillna, args, options)

    def where(self, *args: Any, **options: Any) -> Any:
        return self._widening(pd.Series.where, args, options)

    def mask(self, *args: Any, **options: Any) -> Any:
        return self._widening(pd.Series.mask, args, options)

    def _widening(self, method: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Calls the method; if new values do not fit the type, such as a mean among integers, with a wider one."""
        try:
            return method(self, *args, **options)
        except (TypeError, pa.ArrowInvalid):
            if options.get("inplace"):
                raise
        return _series(method(self.astype(object), *args, **options).tolist(), self.index, self.name)

    def to_numpy(self, dtype: Any = None, *args: Any, **options: Any) -> Any:
        return super().to_numpy(object if dtype is None and self._floats_would_round() else dtype, *args, **options)

    def __array__(self, dtype: Any = None, **options: Any) -> Any:
        return self.to_numpy() if dtype is None and self._floats_would_round() else super().__array__(dtype, **options)

    def _floats_would_round(self) -> bool:
        if self.dtype.kind not in "iu" or not 0 < self.count() < len(self):
            return False
        return bool(self.max() >= FIRST_INEXACT or self.min() <= -FIRST_INEXACT)

    def _arith_method(self, other: Any, op: Callable[[Any, Any], Any]) -> Any:
        """Falls back on Python: Arrow has no `%`, adds no bool to a number, and refuses what could need 39 digits."""
        try:
            return super()._arith_method(other, op)
        except (NotImplementedError, TypeError, pa.ArrowInvalid) as error:
            if "divmod" in op.__name__ or (isinstance(error, pa.ArrowInvalid) and "precision" not in str(error)):
                raise
        left, right = self.align(other) if isinstance(other, pd.Series) else (self, pd.Series(other, self.index))
        with localcontext(prec=_WIDEST_DECIMAL if "div" not in op.__name__ else 38):
            pairs = zip(left.tolist(), right.tolist(), strict=True)
            return _series([None if is_null(a) or is_null(b) else op(a, b) for a, b in pairs], left.index, self.name)


class DataFrame(pd.DataFrame):  # type: ignore[misc]
    @property
    def _constructor(self) -> type["DataFrame"]:
        return DataFrame

    @property
    def _constructor_sliced(self) -> type[Series]:
        return Series

    def __setitem__(self, key: Any, value: Any) -> None:
        is_column = isinstance(value, list) and isinstance(key, str) and len(value) == len(self)
        if is_column and any(map(pd.api.types.is_integer, value)) and not all(map(pd.api.types.is_integer, value)):
            value = _series(value, self.index).array
        super().__setitem__(key, value)

    def map(self, func: Any, na_action: str | None = None, **options: Any) -> Any:
        return self.apply(lambda column: Series(column).map(func, na_action, **options))

    def apply(
        self, func: Any, axis: Any = 0, raw: bool = False, result_type: Any = None, args: Any = (), **options: Any
    ) -> Any:
        by_rows = axis in (1, "columns") and callable(func) and not isinstance(func, np.ufunc)
        if not by_rows or raw or self.empty or result_type not in (None, "expand"):
            return super().apply(func, axis, raw, result_type, args, **options)
        results = []

        def collect(row: pd.Series) -> None:
            result = func(row, *args, **options)
            # pandas fills the same Series again for the next row.
            results.append(result.copy() if isinstance(result, pd.Series) else result)

        pd.DataFrame(self).astype(object).apply(collect, axis=1)
        if isinstance(results[0], pd.Series) or (result_type and pd.api.types.is_list_like(results[0])):
            return _frame(results, self.index)
        return _series(results, self.index)


def _as_function_or_series(mapper: Any) -> Any:
    """An argument of `map`, with a dict that has defaults as its function, and any other mapping as a Series."""
    if isinstance(mapper, dict) and hasattr(mapper, "__missing__"):
        return mapper.__getitem__
    if isinstance(mapper, Mapping) and mapper:
        return _series(list(mapper.values()), pd.Index(list(mapper), dtype=object, tupleize_cols=False))
    return mapper


def _series(values: list[Any], index: pd.Index, name: Any = None) -> Series:
    with suppress(Unconvertible):
        array = scalar_array(values)
        if array.null_count < len(array):
            return Series(ExactArray(array), index, name=name)
    return Series(np.fromiter(values, dtype=object, count=len(values)), index, dtype=object, name=name)


def _frame(results: list[Any], index: pd.Index) -> DataFrame:
    rows: list[dict[Any, Any]] = []
    for result in results:
        if is_null(result):
            rows.append({})
        elif isinstance(result, Mapping | pd.Series):
            rows.append(dict(result.items()))
        else:
            rows.append(dict(enumerate(result)))
    names = dict.fromkeys(name for row in rows for name in row)
    return DataFrame({name: _series([row.get(name) for row in rows], index) for name in names}, index)
