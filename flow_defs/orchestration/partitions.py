"""The days that a Dagster run is for."""

from collections.abc import Mapping
from datetime import date, timedelta

from flow_defs.orchestration.names import PARTITION_TAG

RANGE_TAGS = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")


def days_of_run(tags: Mapping[str, str]) -> list[str]:
    """Empty if it is for no partition, or for one that is no day, as when other assets are in it."""
    try:
        first, last = (date.fromisoformat(tags.get(tag) or tags.get(PARTITION_TAG, "")) for tag in RANGE_TAGS)
    except ValueError:
        return []
    return [(first + timedelta(days)).isoformat() for days in range((last - first).days + 1)]
