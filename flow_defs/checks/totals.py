"""An aggregate of only the new records does not take the place of a stored total."""

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.ledger.updates import DropPendingReloads, find_update
from flow_defs.plugins import SourcePlugin
from flow_defs.problems import FlowError
from flow_defs.records.hidden_columns import DERIVED
from flow_defs.targets.change import Match


class TotalsStayWhole(Check):
    def failure(self, load: StagedLoad) -> None:
        run, selection = load.run, load.selection
        reads_all = find_update(selection.updates, DropPendingReloads) or (run.resets and not run.runtime.files.filters)
        on_records = load.staged.counts["totals_on_records"]
        if not (load.staged.counts["combined"] or on_records) or reads_all or selection.kind != "new":
            return
        if run.pipeline.source.delivery or run.pipeline.source.read == "full":
            return
        merged = {
            o.target
            for o in run.pipeline.outputs
            if o.write_mode(run.services.settings.targets[o.target]).name == "upsert"
        }
        for write in load.writes.outputs:
            if write.name not in merged or not write.rows:
                continue
            totals = write.rows if on_records else write.sql.view(f"FROM {write.rows} WHERE {DERIVED} > 0")
            if write.sql.exists(write.stored(Match(write.target.key, totals))):
                raise _refusal(run.pipeline.source.plugin, write.name)


def _refusal(source: SourcePlugin, target: str) -> FlowError:
    everything = "Set read: full to work it out from all of them, or"
    if not source.can_read_in_full:
        everything = f"There is no read: full for {source.noun}. Load them into a table and sum that, or set"
    return FlowError(
        f"A step combines only the new records, and its result would replace totals in {target}. {everything} "
        f"source.delivery: {'file' if source.lists_files else 'run'} if each delivery has whole totals."
    )
