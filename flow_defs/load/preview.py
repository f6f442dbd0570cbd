"""`flow preview`: the first records at each stage. It writes nothing that lasts, and touches no ledger."""

import time
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

import polars as pl

from flow_defs.load.deciding.draft import TableWrite
from flow_defs.load.deciding.references import find_orphans
from flow_defs.load.plan import Plan, refusals_of
from flow_defs.load.stage import transformer_for
from flow_defs.problems import FlowError
from flow_defs.records.batch import LINE, SPLIT, fields_of
from flow_defs.records.rejects import CAUSE_SCHEMA, DERIVED, IDENTITY, IDENTITY_SCHEMA
from flow_defs.sources.findings import Findings
from flow_defs.sources.registry import source_for
from flow_defs.sources.source import Run, Task
from flow_defs.transform.python_step import StepFailure
from flow_defs.transform.record_batch import RecordBatch
from flow_defs.transform.tally import added_up, faults_of
from flow_defs.transform.transformer import Transformer
from flow_defs.usercode.runner import UserCode

SAMPLE_RECORDS = 1000


@dataclass
class Preview:
    sources: list[str] = field(default_factory=list)
    records: int = 0
    stages: dict[str, list[pl.DataFrame]] = field(default_factory=dict)
    rejected: list[dict[str, object]] = field(default_factory=list)
    file_faults: list[str] = field(default_factory=list)

    def add(self, stage: str, rows: pl.DataFrame) -> None:
        self.stages.setdefault(stage, []).append(rows.select(fields_of(rows)))


def preview(run: Run) -> Preview:
    services, result = run.services, Preview()
    source = source_for(run)
    selection = source.sample(SAMPLE_RECORDS)
    plan = Plan(pipeline=run.pipeline.name, number=0, started_at=time.time(), definition="", selection=selection)
    if not plan.splits:
        return result
    plan.refusals = refusals_of(run)
    with services.sql() as sql:
        plan.lookups = {name: services.warehouse.table(name).snapshot(sql) for name in run.pipeline.lookup_names}
    with (
        Findings() as findings,
        UserCode(services.project.root, run.pipeline.options.packages) as code,
        transformer_for(run, plan, code) as transformer,
    ):
        batches = []
        with closing(source.read(selection, Task(splits=list(range(len(plan.splits)))), code, findings)) as chunks:
            for chunk in islice(chunks, SAMPLE_RECORDS):
                for raw in chunk.parse():
                    result.add("read", raw.batch.values)
                    batches.append(transformer.begin(raw))
                    result.add("schema", batches[-1].rows)
                    result.sources += [plan.splits[split].label for split in raw.batch.places[SPLIT].unique().sort()]
                result.records += chunk.records
                if result.records >= SAMPLE_RECORDS:
                    break
        is_whole = result.records < SAMPLE_RECORDS and len(batches) < SAMPLE_RECORDS
        tallies = added_up(work.tallies for work in batches if run.reads_whole_files)
        try:
            rejects = _follow(run, transformer, batches, result)
        except StepFailure as failure:
            raise FlowError(_in_full(failure)) from None
    result.sources = list(dict.fromkeys(result.sources))
    faults = faults_of(tallies, findings.stated_sums if is_whole else {}, run.fields)
    faults |= {index: _in_full(fault) for index, fault in findings.faults.items()}
    result.file_faults = [f"{plan.splits[index].label}: {fault}" for index, fault in sorted(faults.items())]
    for row in rejects.sort(IDENTITY).iter_rows(named=True):
        split, line = plan.splits[row[SPLIT]], None if row[DERIVED] else row[LINE]
        cause = {name: row[name] for name in CAUSE_SCHEMA}
        result.rejected.append({"place": split.place(line), "line": line, **cause, "kept": row["kept"]})
    return result


def _in_full(failure: FlowError) -> str:
    """A preview shows records anyway."""
    return f"{failure}\n{failure.detail}".strip()


def _follow(run: Run, transformer: Transformer, batches: list[RecordBatch], result: Preview) -> pl.DataFrame:
    everything = list(batches)
    for number, step in enumerate(run.pipeline.steps):
        batches = [work for work in batches if work.rows.height]
        if step.sees_whole_load and batches:
            batches = list(transformer.apply_to_whole_load([transformer.park(work) for work in batches]))
            everything += batches
        for work in batches:
            transformer.advance(work, until=number + 1)
            if work.rows.height:
                result.add(f"step {number + 1} ({step.kind})", work.rows)
    outputs: dict[str, list[pl.DataFrame]] = {}
    for work in batches:
        for name, rows in transformer.finish(work).items():
            outputs.setdefault(name, []).append(rows)
    schema = pl.Schema([*IDENTITY_SCHEMA.items(), *CAUSE_SCHEMA.items(), ("kept", pl.Boolean())])
    rejects = [schema.to_frame(), *(frame.select(schema.names()) for work in everything for frame in work.rejects)]
    services = run.services
    with services.sql() as sql:
        writes = {name: TableWrite(services, sql, name, services.warehouse.layout(name, {})) for name in _involved(run)}
        for name, frames in outputs.items():
            writes[name].rows = sql.table(f"FROM {sql.register(pl.concat(frames, how='diagonal_relaxed'))}")
        inline = run.runtime.errors.mode == "inline"
        if orphans := find_orphans(sql, [writes[name] for name in outputs], writes.__getitem__, inline=inline):
            rejects.append(sql.frame(f"FROM {orphans}").select(schema.names()))
        for name in outputs:
            result.add(f"output {name}", sql.frame(f"FROM {writes[name].rows} ORDER BY {SPLIT}, {LINE}, {DERIVED}"))
    return pl.concat(rejects, how="vertical_relaxed")


def _involved(run: Run) -> set[str]:
    targets = run.services.settings.targets
    return {name for output in run.pipeline.target_names for name in (output, *targets[output].references.values())}
