"""`flow preview`: the first records at each stage. It writes nothing that lasts, and touches no ledger."""

import time
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

import polars as pl

from flow_defs.load.deciding.draft import Draft
from flow_defs.load.deciding.references import find_orphans
from flow_defs.load.plan import Plan, refusals_of
from flow_defs.load.stage import transformer_for
from flow_defs.records.batch import LINE, PART, fields_of
from flow_defs.records.rejects import CAUSE_SCHEMA, DERIVED, IDENTITY, IDENTITY_SCHEMA
from flow_defs.sources.findings import Findings
from flow_defs.sources.registry import source_for
from flow_defs.sources.source import Run, Unit
from flow_defs.spec.problems import FlowError
from flow_defs.transform.python_step import StepFailure
from flow_defs.transform.tally import added_up, faults_of
from flow_defs.transform.transformer import Transformer
from flow_defs.transform.work import Work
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
    if not plan.parts:
        return result
    plan.refusals = refusals_of(run)
    with services.sql() as sql:
        plan.lookups = {name: services.warehouse.table(name).freeze(sql) for name in run.pipeline.lookup_names}
    with (
        Findings() as findings,
        UserCode(services.project.root, run.pipeline.options.packages) as code,
        transformer_for(run, plan, code) as transformer,
    ):
        works = []
        with closing(source.read(selection, Unit(parts=list(range(len(plan.parts)))), code, findings)) as pieces:
            for piece in islice(pieces, SAMPLE_RECORDS):
                for arrival in piece.parse():
                    result.add("read", arrival.batch.values)
                    works.append(transformer.begin(arrival))
                    result.add("schema", works[-1].rows)
                    result.sources += [plan.parts[part].label for part in arrival.batch.places[PART].unique().sort()]
                result.records += piece.records
                if result.records >= SAMPLE_RECORDS:
                    break
        is_whole = result.records < SAMPLE_RECORDS and len(works) < SAMPLE_RECORDS
        tallies = added_up(work.tallies for work in works if run.reads_whole_files)
        try:
            rejects = _follow(run, transformer, works, result)
        except StepFailure as failure:
            raise FlowError(_in_full(failure)) from None
    result.sources = list(dict.fromkeys(result.sources))
    faults = faults_of(tallies, findings.stated_sums if is_whole else {}, run.fields)
    faults |= {index: _in_full(fault) for index, fault in findings.faults.items()}
    result.file_faults = [f"{plan.parts[index].label}: {fault}" for index, fault in sorted(faults.items())]
    for row in rejects.sort(IDENTITY).iter_rows(named=True):
        part, line = plan.parts[row[PART]], None if row[DERIVED] else row[LINE]
        cause = {name: row[name] for name in CAUSE_SCHEMA}
        result.rejected.append({"place": part.place(line), "line": line, **cause, "kept": row["kept"]})
    return result


def _in_full(failure: FlowError) -> str:
    """A preview shows records anyway."""
    return f"{failure}\n{failure.detail}".strip()


def _follow(run: Run, transformer: Transformer, works: list[Work], result: Preview) -> pl.DataFrame:
    everything = list(works)
    for number, step in enumerate(run.pipeline.steps):
        works = [work for work in works if work.rows.height]
        if step.sees_whole_load and works:
            works = list(transformer.apply_to_whole_load([transformer.park(work) for work in works]))
            everything += works
        for work in works:
            transformer.advance(work, until=number + 1)
            if work.rows.height:
                result.add(f"step {number + 1} ({step.kind})", work.rows)
    outputs: dict[str, list[pl.DataFrame]] = {}
    for work in works:
        for name, rows in transformer.finish(work).items():
            outputs.setdefault(name, []).append(rows)
    schema = pl.Schema([*IDENTITY_SCHEMA.items(), *CAUSE_SCHEMA.items(), ("kept", pl.Boolean())])
    rejects = [schema.to_frame(), *(frame.select(schema.names()) for work in everything for frame in work.rejects)]
    services = run.services
    with services.sql() as sql:
        drafts = {name: Draft(services, sql, name, services.warehouse.layout(name, {})) for name in _involved(run)}
        for name, frames in outputs.items():
            drafts[name].rows = sql.table(f"FROM {sql.register(pl.concat(frames, how='diagonal_relaxed'))}")
        inline = run.runtime.errors.mode == "inline"
        if orphans := find_orphans(sql, [drafts[name] for name in outputs], drafts.__getitem__, inline=inline):
            rejects.append(sql.frame(f"FROM {orphans}").select(schema.names()))
        for name in outputs:
            result.add(f"output {name}", sql.frame(f"FROM {drafts[name].rows} ORDER BY {PART}, {LINE}, {DERIVED}"))
    return pl.concat(rejects, how="vertical_relaxed")


def _involved(run: Run) -> set[str]:
    targets = run.services.settings.targets
    return {name for output in run.pipeline.target_names for name in (output, *targets[output].references.values())}
