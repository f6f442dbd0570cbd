"""A delivery does not take the place of rows only because all its records were bad."""

from collections import defaultdict

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.writes.failure import DataFailure


class OverwriteHasRecords(Check):
    def failure(self, load: StagedLoad) -> DataFailure | None:
        if not load.bad.total or load.kind.is_late:
            return None
        run, completed = load.run, set(load.selection.completed)
        numbered = enumerate(load.selection.splits)
        splits = {index: split for index, split in numbered if split.placement.delivery not in completed}
        if (run.wipes or run.pipeline.overwrites) and splits and not load.result.records_passed:
            return load.bad.failure("Some records were bad and none passed, so the rows they would overwrite stay.")
        by_delivery = defaultdict(list)
        for index, split in splits.items():
            if split.placement.replaces or split.placement.replaced_paths or run.pipeline.takes_whole_deliveries:
                by_delivery[split.placement.delivery].append(index)
        rejected = load.bad.rejected_by_split()
        unsound = [
            index
            for parts in by_delivery.values()
            if any(map(rejected.get, parts)) and all(load.staged.read[part] <= rejected.get(part, 0) for part in parts)
            for index in parts
        ]
        if not unsound:
            return None
        failure = load.bad.failure(
            "A delivery has bad records and no sound one, so the rows that it would replace stay."
        )
        return DataFailure(str(failure), {index: failure.faults[index] for index in unsound if index in failure.faults})
