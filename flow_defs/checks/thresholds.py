"""There are no more bad records than `errors.mode`, `errors.threshold` and `errors.max_percent` allow."""

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.problems import plural
from flow_defs.writes.failure import DataFailure


class BadRecordLimits(Check):
    def failure(self, load: StagedLoad) -> DataFailure | None:
        errors, bad, read = load.run.runtime.errors, load.bad.total, load.result.records_read
        if errors.mode == "strict":
            # The records speak for themselves.
            return load.bad.failure("") if bad else None
        if not load.kind.limits_bad_records:
            return None
        if 0 <= errors.threshold < bad:
            return load.bad.failure(
                f"{plural(bad, 'bad record')} is more than errors.threshold ({errors.threshold:,})."
            )
        if errors.max_percent is not None and bad * 100 > round(errors.max_percent * read, 6):
            limit = f"errors.max_percent ({errors.max_percent:g})"
            return load.bad.failure(f"{bad:,} of {plural(read, 'record')} are bad, which is more than {limit}.")
        return None
