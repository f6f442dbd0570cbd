"""Counting marked bytes, for the formats that scan large files with array operations."""

import numpy as np
from numpy.typing import NDArray


class ByteCounter:
    """How many marked bytes lie before given positions, from one running total for every 64."""

    def __init__(self, marked: NDArray[np.bool_]) -> None:
        bits = np.packbits(marked, bitorder="little")
        self._words = np.append(bits, np.zeros(-len(bits) % 8, np.uint8)).view("<u8")
        self._totals = np.bitwise_count(self._words).cumsum(dtype=np.int64)

    def __call__(self, positions: NDArray[np.intp]) -> NDArray[np.int64]:
        word = positions >> 6
        from_here_on = np.bitwise_count(self._words.take(word) >> (positions & 63).astype(np.uint64))
        counts: NDArray[np.int64] = self._totals.take(word) - from_here_on.astype(np.int64)
        return counts
