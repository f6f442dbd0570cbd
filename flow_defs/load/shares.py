"""Requests that share a load. Each gets the result that it would have had alone, after those before it."""

from collections import Counter

from flow_defs.checks.bad_records import BadRecords
from flow_defs.records.hidden_columns import SPLIT
from flow_defs.records.result import Result
from flow_defs.records.split import Split
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project
from flow_defs.storage.sql import quoted
from flow_defs.targets.change import Match
from flow_defs.transform.reports import Staged
from flow_defs.writes.table_write import TableWrite


def can_share_loads(project: Project, pipeline: Pipeline) -> bool:
    """Whether each record is dealt with by itself, and gives one row in each target."""
    targets = project.settings.targets
    if any(step.sql or step.python for step in pipeline.steps) or len(pipeline.target_names) < len(pipeline.outputs):
        return False
    for output in pipeline.outputs:
        is_plain = not (output.filter or output.explode or output.delete_when or targets[output.target].order_by)
        if not is_plain or output.write_mode(targets[output.target]).name not in ("append", "upsert"):
            return False
        writers = project.pipelines_writing(output.target)
        has_own_order = any(w.source.envelope or any(o.effective or o.explode for o in w.outputs) for w in writers)
        if has_own_order or project.settings.histories(output.target):
            return False
    return True


class Shares:
    def __init__(self, writes: list[TableWrite]) -> None:
        """Before the write modes merge the rows."""
        self._counts = {write.name: _counts_by_split(write) for write in writes}

    def results(self, whole: Result, splits: list[Split], staged: Staged, bad: BadRecords) -> list[Result]:
        rejected, flagged, results = bad.rejected_by_split(), bad.flagged_by_split(), []
        for index, split in enumerate(splits):
            outputs = {
                name: dict.fromkeys(whole.outputs[name], 0) | counts.get(index, {})
                for name, counts in self._counts.items()
            }
            first = Counter(next(iter(outputs.values())))
            passed, own_rejects = first["written"] + first["superseded"], rejected.get(index, 0)
            share = Result(
                run_id=whole.run_id,
                status=whole.status,
                load=split.load,
                is_share=True,
                records_read=staged.read[index],
                records_filtered=staged.read[index] - own_rejects - passed,
                records_rejected=own_rejects,
                records_flagged=flagged.get(index, 0),
                records_passed=passed,
                outputs=outputs,
                errors_file=whole.errors_file if own_rejects else None,
            )
            results.append(share)
        return results


def _counts_by_split(write: TableWrite) -> dict[int, dict[str, int]]:
    sql, key = write.sql, quoted(write.target.key)
    if write.rows is None:
        return {}
    if not key:
        found = sql.rows(f"SELECT {SPLIT}, count(*) FROM {write.rows} GROUP BY 1")
        return {split: {"written": rows} for split, rows in found}
    keys = sql.table(f"SELECT {SPLIT}, {key}, count(*) AS __records FROM {write.rows} GROUP BY ALL")
    stored = f"(SELECT {key}, true AS __is_stored FROM {write.stored(Match(write.target.key, keys))})"
    is_new = f"__is_stored IS NULL AND {SPLIT} = min({SPLIT}) OVER (PARTITION BY {key})"
    marked = f"SELECT {SPLIT}, __records, {is_new} AS __is_new FROM {keys} LEFT JOIN {stored} USING ({key})"
    found = sql.rows(
        f"SELECT {SPLIT}, sum(__records)::BIGINT, count(*), sum(__is_new::INT)::BIGINT FROM ({marked}) GROUP BY 1"
    )
    return {
        split: {"written": written, "superseded": records - written, "inserted": new, "updated": written - new}
        for split, records, written, new in found
    }
