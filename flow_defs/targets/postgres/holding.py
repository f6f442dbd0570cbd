"""Which of its commits a PostgreSQL table still holds, judged by their evidence."""

from flow_defs.problems import plural
from flow_defs.targets.postgres.commits import Commit, Commits
from flow_defs.targets.postgres.evidence import Evidence, Witnessed
from flow_defs.targets.table import UnknownContentError

# A restore to before these is not recognised, and is asked about.
_COMMITS_COMPARED = 5000

# By version, newest first.
History = dict[int, Evidence]


def held_version(commits: Commits, table: Witnessed, *, is_shared: bool) -> int:
    """The last commit whose rows are there. Other writers may have added, changed or deleted some rows since.

    In a table that `is_shared` they may have done so to all, and only TRUNCATE or another rewrite raises a doubt.
    """
    latest = next(iter(commits.in_effect(1)), Commit(0, None))
    if latest.version == 0:
        return 0
    if latest.evidence is None:
        if commits.stamp().get("version", 0) < latest.version:
            raise UnknownContentError("it was restored or replicated, and the last release kept no count of its rows")
        return latest.version
    if (is_shared and latest.evidence.storage == table.storage) or table.is_in_place(latest.evidence):
        return latest.version
    history = {version: evidence for version, evidence in commits.in_effect(_COMMITS_COMPARED) if evidence}
    rows = table.count()
    same_count = {version: evidence for version, evidence in history.items() if evidence.rows == rows}
    if rows == 0:
        return max(same_count, default=0)
    if (version := _with_the_same_rows(same_count, table)) is not None:
        return version
    was_moved = latest.evidence.storage != table.storage
    if rows >= latest.evidence.rows and not was_moved:
        return latest.version
    if (version := _by_witnesses(history, table, rows, was_moved=was_moved)) is not None:
        return version
    raise UnknownContentError(f"what it has ({plural(rows, 'row')}) is not what any load left")


def _with_the_same_rows(candidates: History, table: Witnessed) -> int | None:
    summed = {version: evidence for version, evidence in candidates.items() if evidence.checksum}
    checksums = {columns: table.checksum(columns) for columns in {evidence.columns for evidence in summed.values()}}
    return next((version for version, one in summed.items() if one.checksum == checksums[one.columns]), None)


def _by_witnesses(history: History, table: Witnessed, rows: int, *, was_moved: bool) -> int | None:
    """For a table that has been edited, or is too large to have checksums."""
    found = dict(zip(history, table.witnesses_found(list(history.values())), strict=True))
    newest = max((version for version in history if found[version]), default=None)
    if newest is None:
        return None
    evidence, latest = history[newest], history[max(history)]
    if evidence is latest:
        # Equal rows may have come twice, so a witness proves nothing if the count is that of an earlier commit.
        is_count_of_another = rows != latest.rows and any(earlier.rows == rows for earlier in history.values())
        return None if is_count_of_another else newest
    # Edits by hand could explain any of these, but hardly all. A checksum would have matched.
    is_as_then = evidence.rows == rows != latest.rows and found[newest] == len(evidence.witnesses)
    return newest if is_as_then and was_moved and not evidence.checksum else None
