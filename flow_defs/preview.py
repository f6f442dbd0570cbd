"""`flow preview`: the first records at each stage. It writes nothing that lasts, and touches no ledger."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import polars as pl

from flow_defs.checks.late_rejects import find_orphans_and_refused
from flow_defs.formats.sightings import batch_faults
from flow_defs.load.plan import Plan, refusals_of
from flow_defs.load.stage import transformer_for
from flow_defs.problems import FlowError
from flow_defs.records.batch import fields_of
from flow_defs.records.hidden_columns import DERIVED, IDENTITY, LINE, LINES_IN_A_MEMBER, SPLIT, TOMBSTONE
from flow_defs.records.raw_batch import Chunks
from flow_defs.records.rejects import CAUSE_SCHEMA, IDENTITY_SCHEMA
from flow_defs.rejects.masking import MASK, Masks
from flow_defs.sources.findings import Findings
from flow_defs.sources.grouping import read_options
from flow_defs.sources.opening import source_for_run
from flow_defs.sources.run import Run
from flow_defs.sources.selection import Selection, Task
from flow_defs.sources.source import ReadContext, Source
from flow_defs.spec.pipeline import Pipeline
from flow_defs.transform.python_step import StepFailure
from flow_defs.transform.record_batch import RecordBatch
from flow_defs.transform.tally import added_up, faults_of
from flow_defs.transform.transformer import Transformer
from flow_defs.usercode.runner import UserCode
from flow_defs.writes.table_write import TableWrite

SAMPLE_RECORDS = 1000
_SHOWN_OF_REJECTS = pl.Schema([*IDENTITY_SCHEMA.items(), *CAUSE_SCHEMA.items(), ("kept", pl.Boolean())])


@dataclass
class Preview:
    sources: list[str] = field(default_factory=list)
    records: int = 0
    stages: dict[str, list[pl.DataFrame]] = field(default_factory=dict)
    rejected: list[dict[str, object]] = field(default_factory=list)
    file_faults: list[str] = field(default_factory=list)

    def add(self, stage: str, rows: pl.DataFrame) -> None:
        self.stages.setdefault(stage, []).append(rows.select(fields_of(rows)))


def preview(run: Run, masks: Masks | None = None) -> Preview:
    services, result, source = run.services, Preview(), source_for_run(run)
    plan = _sample_plan(run, source)
    if not plan.splits:
        return result
    with (
        Findings() as findings,
        UserCode(services.project.root, run.pipeline.options.packages) as code,
        transformer_for(run, plan, code) as transformer,
    ):
        everything = Task(splits=list(range(len(plan.splits))))
        with closing(
            source.read(ReadContext(run, plan.selection, everything, read_options(run, code), findings))
        ) as chunks:
            batches = _read_sample(chunks, plan, transformer, result)
        is_whole = result.records < SAMPLE_RECORDS and len(batches) < SAMPLE_RECORDS
        tallies = added_up(batch.tallies for batch in batches if source.has_whole_splits)
        try:
            rejects = _follow(run, transformer, batches, result)
        except StepFailure as failure:
            raise FlowError(_in_full(failure, masks)) from None
    faults = faults_of(tallies, findings.stated_sums if is_whole else {}, run.fields)
    faults |= batch_faults([findings.sightings]) if is_whole else {}
    faults |= {index: _in_full(fault, masks) for index, fault in findings.faults.items()}
    result.file_faults = [f"{plan.splits[index].label}: {fault}" for index, fault in sorted(faults.items())]
    result.rejected = [
        _described(row, plan, bool(run.runtime.content.member)) for row in rejects.sort(IDENTITY).iter_rows(named=True)
    ]
    if masks:
        _mask(result, masks, run.pipeline)
    return result


def _mask(result: Preview, masks: Masks, pipeline: Pipeline) -> None:
    outputs = {f"{verb} {output.target}": output for output in pipeline.outputs for verb in ("output", "deleted from")}
    fields = {
        name
        for stage, frames in result.stages.items()
        if stage not in outputs
        for rows in frames
        for name in rows.columns
    }
    for stage, frames in result.stages.items():
        for index, rows in enumerate(frames):
            shown = [
                n
                for n in rows.columns
                if (masks.shows_column(outputs[stage], n, fields) if stage in outputs else masks.shows(n))
            ]
            hidden = (
                rows[name].is_not_null().replace_strict({True: MASK, False: None}, return_dtype=pl.String)
                for name in rows.columns
                if name not in shown
            )
            frames[index] = rows.with_columns(hidden)
    for reject in result.rejected:
        reject["message"] = str(reject["message"]).partition("\n")[0]


def _sample_plan(run: Run, source: Source) -> Plan:
    selection = source.sample(run, SAMPLE_RECORDS)
    plan = Plan(pipeline=run.pipeline.name, number=0, started_at=time.time(), definition="", selection=selection)
    if plan.splits:
        plan.refusals = refusals_of(run)
        with run.services.sql() as sql:
            plan.lookups = {
                name: run.services.warehouse.table(name).snapshot(sql) for name in run.pipeline.lookup_names
            }
    return plan


def _read_sample(chunks: Chunks, plan: Plan, transformer: Transformer, result: Preview) -> list[RecordBatch]:
    batches = []
    for chunk in islice(chunks, SAMPLE_RECORDS):
        for raw in chunk.batches():
            result.add("read", raw.batch.values)
            batches.append(transformer.begin(raw))
            result.add("schema", batches[-1].rows)
            result.sources += [plan.splits[split].label for split in raw.batch.places[SPLIT].unique().sort()]
        result.records += chunk.records
        if result.records >= SAMPLE_RECORDS:
            break
    result.sources = list(dict.fromkeys(result.sources))
    return batches


def _described(reject: Mapping[str, Any], plan: Plan, has_members: bool) -> dict[str, object]:
    line = None if reject[DERIVED] else reject[LINE] % LINES_IN_A_MEMBER if has_members else reject[LINE]
    cause = {name: reject[name] for name in CAUSE_SCHEMA}
    return {"place": plan.splits[reject[SPLIT]].place(line), "line": line, **cause, "kept": reject["kept"]}


def _in_full(failure: FlowError, masks: Masks | None) -> str:
    """A preview shows records anyway."""
    detail = "For the exception's text, which may quote a sensitive value, add --reveal." if masks else failure.detail
    return f"{failure}\n{detail}" if failure.detail else str(failure)


def _follow(run: Run, transformer: Transformer, batches: list[RecordBatch], result: Preview) -> pl.DataFrame:
    """Takes the batches through the steps and the outputs. Gives the bad records."""
    everything = list(batches)
    for number, step in enumerate(run.pipeline.steps):
        batches = [batch for batch in batches if batch.rows.height]
        if step.sees_whole_load and batches:
            batches = list(transformer.apply_to_whole_load([transformer.park(batch) for batch in batches]))
            everything += batches
        for batch in batches:
            transformer.advance(batch, until=number + 1)
            if batch.rows.height:
                result.add(f"step {number + 1} ({step.kind})", batch.rows)
    outputs: dict[str, list[pl.DataFrame]] = {}
    for batch in batches:
        for name, rows in transformer.finish(batch).items():
            if name in run.pipeline.target_names:
                outputs.setdefault(name, []).append(rows)
    rejects = [frame for batch in everything for frame in batch.rejects] + _add_outputs(run, outputs, result)
    shown = [frame.select(_SHOWN_OF_REJECTS.names()) for frame in rejects]
    return pl.concat([_SHOWN_OF_REJECTS.to_frame(), *shown], how="vertical_relaxed")


def _add_outputs(run: Run, outputs: Mapping[str, list[pl.DataFrame]], result: Preview) -> list[pl.DataFrame]:
    """Without their orphans, which it gives."""
    services = run.services
    with services.sql() as sql:
        writes = {
            name: TableWrite(run, Selection(), sql, name, services.warehouse.definition(name, {}))
            for name in _involved(run)
        }
        for name, frames in outputs.items():
            writes[name].rows = sql.table(f"FROM {sql.register(pl.concat(frames, how='diagonal_relaxed'))}")
        inline = run.runtime.errors.mode == "inline"
        orphans = find_orphans_and_refused([writes[name] for name in outputs], writes.__getitem__, (), inline=inline)
        for name in outputs:
            rows = sql.frame(f"FROM {writes[name].rows} ORDER BY {SPLIT}, {LINE}, {DERIVED}")
            deletes = (
                rows[TOMBSTONE].fill_null(False)
                if TOMBSTONE in rows.columns
                else pl.repeat(False, rows.height, eager=True)
            )
            result.add(f"output {name}", rows.filter(~deletes))
            if deletes.any():
                result.add(f"deleted from {name}", rows.filter(deletes).select(writes[name].target.key))
        return [sql.frame(f"FROM {orphans}")] if orphans else []


def _involved(run: Run) -> set[str]:
    targets = run.services.settings.targets
    return {name for output in run.pipeline.target_names for name in (output, *targets[output].references.values())}
