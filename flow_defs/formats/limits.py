"""What a file may hold. Each limit is far above real exports, and keeps time and memory bounded."""

from flow_defs.records.batch import FileFault

MEGABYTE = 1 << 20
# Small enough that each pass over a block finds it in the processor's cache.
BLOCK_BYTES = 1 << 18
MAX_RECORD_BYTES = 32 * MEGABYTE
MAX_COLUMNS = 10_000
MAX_NESTING = 200
MAX_AVRO_NESTING = 50
MAX_AVRO_DIGITS = 1_000
MAX_AVRO_BLOCK_BYTES = 512 * MEGABYTE
HEADER_SEARCH_LINES = 1_000
# Compressed input may expand freely up to this size, and past it by at most this factor.
FREE_EXPANSION_BYTES = 256 * MEGABYTE
MAX_EXPANSION = 500
# Of a zip or tar archive, folders included.
MAX_MEMBERS = 10_000
# A sheet is held in memory whole.
MAX_WORKBOOK_BYTES = 2048 * MEGABYTE
MAX_SHEET_CELLS = 50_000_000

RECORD_LIMIT = f"the limit of {MAX_RECORD_BYTES // MEGABYTE} MB"


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise FileFault(f"the file has more columns than the limit of {MAX_COLUMNS:,}.")


def most_unpacked(packed: int) -> int:
    return max(FREE_EXPANSION_BYTES, packed * MAX_EXPANSION)


def check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > most_unpacked(packed):
        raise FileFault(
            f"the file expands past the limit of {MAX_EXPANSION} times its size. If it is valid, deliver it unpacked."
        )


def broken(compression: str) -> FileFault:
    return FileFault(
        f"the file is damaged, cut short or not {compression} data. "
        "Have it sent again, or set content.compression if its name is misleading."
    )
