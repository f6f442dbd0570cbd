"""The formats that could have written some dates."""

import re
from collections.abc import Iterator

import polars as pl

DAY_AND_MONTH = "^[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2}"
_MOST_GROUPS = 20
# In an outline, Y stands for four digits, 9 for any other number and a for a word.
_DATES = {
    "Y-9-9": ["%Y-%m-%d"],
    "9-9-Y": ["%d-%m-%Y", "%m-%d-%Y"],
    "9-9-9": ["%d-%m-%y", "%m-%d-%y"],
    "9-a-Y": ["%d-%b-%Y"],
    "a-9-Y": ["%b-%d-%Y"],
}
_OUTLINE = re.compile(
    r"([Y9a])(\W+)([9a])(\W+)([Y9])(?:([ T])9:9(:9)?(\.[9Y])?(?:( ?)(P))?(?:( ?)(Z|[+-](?:9:9|9|Y)))?)?"
)


def format_groups(texts: pl.Series) -> Iterator[tuple[list[str], pl.Series]]:
    """The texts in groups that are written alike, each with the formats that it may have. None, if it is not known."""
    outline = (
        pl.col("text")
        .str.replace_all("(?i)[a-z]{3,}", "a")
        .str.replace("(?i)[ap]m\\b", "P")
        .str.replace_all(r"(^|[^0-9])[0-9]{4}\b", "${1}Y")
        .str.replace_all("[0-9]+", "9")
    )
    groups = texts.to_frame("text").group_by(outline.alias("outline"), maintain_order=True).agg("text")
    if groups.height > _MOST_GROUPS:
        yield [], texts
        return
    for group_outline, alike in zip(groups["outline"], groups["text"], strict=True):
        yield _formats(group_outline), alike


def _formats(outline: str) -> list[str]:
    found = _OUTLINE.fullmatch(outline)
    if not found:
        return []
    first, gap, second, next_gap, third, before_time, seconds, fraction, before_half, half, before_zone, zone = (
        found.groups("")
    )
    time = ""
    if before_time:
        time = f"{before_time}%I:%M" if half else f"{before_time}%H:%M"
        if seconds:
            time += ":%S"
        if fraction:
            time += ".%f"
        if half:
            time += f"{before_half}%p"
        if zone:
            time += f"{before_zone}%z"
    orders = (order.split("-") for order in _DATES.get(f"{first}-{second}-{third}", ()))
    return [f"{one}{gap}{two}{next_gap}{three}{time}" for one, two, three in orders]
