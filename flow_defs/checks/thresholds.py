"""There are no more bad records than `errors.mode`, `errors.threshold` and `errors.max_percent` allow."""

from collections import Counter

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.problems import plural
from flow_defs.spec.runtime import Errors
from flow_defs.writes.failure import DataFailure


class BadRecordLimits(Check):
    def failure(self, load: StagedLoad) -> DataFailure | None:
        errors, bad, read = load.run.runtime.errors, load.bad.total, load.result.records_read
        if not load.kind.limits_bad_records:
            return None
        if errors.mode == "strict":
            # The records speak for themselves.
            return load.bad.failure("") if bad else None
        if load.run.shared_with:
            counts = Counter(load.bad.rejected_by_split()) + load.bad.flagged_by_split()
            excesses = {split: _excess(errors, count, load.staged.read[split]) for split, count in counts.items()}
            blamed = {split: excess for split, excess in excesses.items() if excess}
            return load.blame(blamed) if blamed else None
        excess = _excess(errors, bad, read)
        return load.bad.failure(excess) if excess else None


def _excess(errors: Errors, bad: int, read: int) -> str | None:
    if 0 <= errors.threshold < bad:
        return f"{plural(bad, 'bad record')} is more than errors.threshold ({errors.threshold:,})."
    if errors.max_percent is not None and bad * 100 > round(errors.max_percent * read, 6):
        limit = f"errors.max_percent ({errors.max_percent:g})"
        return f"{bad:,} of {plural(read, 'record')} are bad, which is more than {limit}."
    return None
