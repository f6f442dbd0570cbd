"""Which of its commits a PostgreSQL table still holds, judged by their evidence."""

from flow_defs.targets.postgres.commits import Commit, Commits
from flow_defs.targets.postgres.evidence import Evidence, Witnessed
from flow_defs.targets.table import UnknownContentError

# A restore to before these is not recognised, and is asked about.
_COMMITS_COMPARED = 5000


def held_version(commits: Commits, table: Witnessed) -> int:
    """The last commit whose rows are there. Other writers may have added, changed or deleted some rows since."""
    latest = next(iter(commits.standing(1)), Commit(0, None))
    if latest.version == 0:
        return 0
    if latest.evidence is None:
        if commits.stamp().get("version", 0) < latest.version:
            raise UnknownContentError("it was restored or replicated, and the last release kept no count of its rows")
        return latest.version
    evidence = latest.evidence
    if table.is_in_place(evidence):
        return latest.version
    rows, was_moved = table.count(), evidence.storage != table.storage
    if rows == 0:
        return 0 if evidence.rows else latest.version
    compared = [(commit.version, commit.evidence) for commit in commits.standing(_COMMITS_COMPARED) if commit.evidence]
    if rows >= evidence.rows and not was_moved:
        return _written_back(compared, table, rows) or latest.version
    return _by_witnesses(compared, table, rows)


def _written_back(compared: list[tuple[int, Evidence]], table: Witnessed, rows: int) -> int | None:
    """An earlier commit whose rows were put back after a DELETE. After a mere edit they lie where they were."""
    latest, *earlier = compared
    candidates = [latest, *((version, evidence) for version, evidence in earlier if evidence.rows == rows)]
    if len(candidates) == 1:
        return None
    is_witnessed = table.witnessed([evidence for _, evidence in candidates])
    if not any(is_witnessed):
        return None
    version, evidence = candidates[is_witnessed.index(True)]
    return None if table.is_in_place(evidence) else version


def _by_witnesses(compared: list[tuple[int, Evidence]], table: Witnessed, rows: int) -> int:
    latest = compared[0][1]
    is_witnessed = table.witnessed([evidence for _, evidence in compared])
    if is_witnessed[0]:
        # Equal rows may have come twice, so a witness proves nothing if the count is that of an earlier commit.
        is_count_of_another = rows != latest.rows and any(evidence.rows == rows for _, evidence in compared)
        if not is_count_of_another and (rows >= latest.rows or latest.storage == table.storage):
            return compared[0][0]
    elif any(is_witnessed):
        version, evidence = compared[is_witnessed.index(True)]
        if evidence.rows == rows:
            return version
    raise UnknownContentError(
        f"it has {rows:,} rows, and they are not those that any load left (the last left {latest.rows:,})"
    )
