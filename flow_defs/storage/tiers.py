"""Which small files to merge, so that they stay few and no row is rewritten more than a dozen times."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def worth_merging(oldest_first: Sequence[T], rows_of: Callable[[T], int]) -> list[T]:
    """From the first that has no more rows than all those after it. None or at least two."""
    sizes = [max(1, rows_of(item)) for item in oldest_first]
    following = sum(sizes)
    for index, size in enumerate(sizes):
        following -= size
        if size <= following:
            return list(oldest_first[index:])
    return []
