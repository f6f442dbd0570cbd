"""Step 2: turn a task's input into immutable Parquet for each target, and its bad records."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace

import polars as pl

from flow_defs.formats.options import ReadOptions
from flow_defs.load.holds import stage_held_keys
from flow_defs.load.key_fields import key_fields
from flow_defs.load.plan import Plan, check_deadline, rejects_at_the_decision
from flow_defs.records.batch import fields_of
from flow_defs.records.hidden_columns import (
    ABSENT,
    COMMITTED,
    EFFECTIVE,
    EVENT_DIGEST,
    IDENTITY,
    ITEM,
    LOG_POSITION,
    PARENT_AGE,
    ROW_IDENTITY,
    SPLIT,
    TIME,
    TOMBSTONE,
    UNAVAILABLE,
)
from flow_defs.records.raw_batch import Chunk, RawBatch
from flow_defs.records.rejects import Resume
from flow_defs.recovery.quarantine import Quarantine
from flow_defs.rejects.store import keep_failure_detail
from flow_defs.sources.findings import Findings
from flow_defs.sources.grouping import read_options
from flow_defs.sources.kept_corrections import KeptCorrections
from flow_defs.sources.opening import feed_of, source_for_run
from flow_defs.sources.run import Run
from flow_defs.sources.source import ReadContext
from flow_defs.storage.blobs import write_frame
from flow_defs.transaction.progress import Progress
from flow_defs.transform.parking import Parked
from flow_defs.transform.python_step import StepFailure
from flow_defs.transform.record_batch import RecordBatch
from flow_defs.transform.reports import SCOPES, ChunkReport, TaskReport
from flow_defs.transform.tally import added_up
from flow_defs.transform.transformer import Transformer
from flow_defs.transform.whole_truth import keyed_whole_outputs
from flow_defs.usercode.runner import UserCode

_MOST_THREADS = 8


def transformer_for(run: Run, plan: Plan, code: UserCode, *, only_keys: bool = False) -> Transformer:
    services, runtime = run.services, run.runtime
    if only_keys:
        runtime = runtime.model_copy(
            update={"errors": runtime.errors.model_copy(update={"mode": "inline", "record_retries": 0})}
        )
    return Transformer(
        services.project,
        run.pipeline,
        runtime,
        plan.splits,
        kind=plan.kind,
        run_id=run.id,
        started_at=plan.started_at,
        code=code,
        lookup=lambda sql, name: services.warehouse.query(sql, name, plan.lookups[name]),
        refusals=plan.refusals,
        scratch=services.scratch,
        before_step=lambda: check_deadline(run, plan.started_at),
        only_keys=only_keys,
    )


def stage_task(run: Run, plan: Plan, task: int, progress: Progress) -> None:
    with (
        UserCode(run.services.project.root, run.pipeline.options.packages) as code,
        transformer_for(run, plan, code) as transformer,
        Findings() as findings,
    ):
        feed = feed_of(run, plan.selection)
        options = replace(
            read_options(run, code), key_fields=_key_fields_of_changes(run), needs_event_digests=run.appends
        )
        stager = _Stager(run, plan, transformer, options, progress, adds_up_splits=feed.has_whole_splits)
        chunks = feed.read(ReadContext(run, plan.selection, plan.tasks[task], options, findings))
        report = TaskReport()
        with closing(chunks):
            try:
                stager.stage(chunks, report, findings)
            except StepFailure as failure:
                report.failure = keep_failure_detail(run.services, run.pipeline.name, run.id, failure)
                report.blamed = failure.splits
        _add_findings(run, plan, task, report, findings)
        if plan.kind.reads_source and any(keyed_whole_outputs(run.pipeline, run.services.settings)):
            for target, rows in transformer.scopes_of_splits(plan.tasks[task].splits).items():
                report.rows[SCOPES + target] = [write_frame(run.services.staging, plan.load.folder, rows)]
            rejects = [blob for chunk in report.chunks for blob in chunk.rejects if run.runtime.errors.mode != "strict"]
            if (rejects or plan.selection.quarantined) and not report.failure:
                with transformer_for(run, plan, code, only_keys=True) as lenient:
                    stage_held_keys(run, plan, lenient, options, rejects, report)
    run.services.ledger.staging.save_task(plan.load, task, report.model_dump_json(exclude_defaults=True))


def _key_fields_of_changes(run: Run) -> frozenset[str]:
    of_outputs = key_fields(run) if run.pipeline.source.envelope else []
    return frozenset(field for fields in of_outputs for field in fields.used)


def _add_findings(run: Run, plan: Plan, task: int, report: TaskReport, findings: Findings) -> None:
    report.digests, report.stated_sums = findings.digests, findings.stated_sums
    report.sightings = findings.sightings
    for split, fault in findings.faults.items():
        name = f"{run.id}-{split + 1}" if split else run.id
        report.faults[split] = keep_failure_detail(run.services, run.pipeline.name, name, fault)
    # Runners that share a file all see the lines that it skips.
    if findings.lines_skipped and plan.tasks[task].stripe == 0:
        report.lines_skipped = dict(findings.lines_skipped)
        report.skipped_file = f"{plan.load.folder}skipped-{task}.jsonl"
        findings.save_skipped_lines(run.services.staging, report.skipped_file)


def _with_placeholders(rows: pl.DataFrame) -> pl.DataFrame:
    marks = [name for name in rows.columns if name.startswith(UNAVAILABLE)]
    return rows.filter(pl.any_horizontal(marks)) if marks else rows.clear()


@dataclass
class _StagedChunk:
    report: ChunkReport = field(default_factory=ChunkReport)
    parked: list[Parked] = field(default_factory=list)


class _Stager:
    def __init__(
        self,
        run: Run,
        plan: Plan,
        transformer: Transformer,
        options: ReadOptions,
        progress: Progress,
        *,
        adds_up_splits: bool,
    ) -> None:
        self._run = run
        self._adds_up_splits = adds_up_splits
        self._plan = plan
        self._transformer = transformer
        self._progress = progress
        self._staging = run.services.staging
        self._loads = run.services.ledger.loads
        self._reports = run.services.ledger.staging
        self._finished = self._reports.finished_chunks(plan.pipeline)
        self._keeps_records = rejects_at_the_decision(run, plan)
        self._quarantine = plan.selection.quarantined and Quarantine(run, plan.selection.quarantined)
        corrections = plan.selection.corrections
        self._corrections = corrections and KeptCorrections(source_for_run(run), corrections, options)
        self._removed = [index for index, split in enumerate(plan.splits) if split.is_removed]
        self._siblings = [index for index, split in enumerate(plan.splits) if split.is_sibling]
        limit = run.runtime.batch.max_runners
        share = max(1, limit // len(plan.tasks)) if limit else _MOST_THREADS
        self._threads = min(share, os.cpu_count() or 1)

    def stage(self, chunks: Iterator[Chunk], report: TaskReport, findings: Findings) -> None:
        parked: list[Parked] = []
        records = 0
        for staged in self._in_parallel(self._throttled(chunks)):
            report.chunks.append(staged.report)
            parked += staged.parked
            records += staged.report.counts.get("read", 0)
            self._progress.staged(records)
        # A whole-load step must not see part of a file.
        while parked and not findings.faults:
            step = min(chunk.batch.step for chunk in parked)
            waiting = [chunk for chunk in parked if chunk.batch.step == step]
            parked = [chunk for chunk in parked if chunk.batch.step != step]
            for batch in self._transformer.apply_to_whole_load(waiting):
                staged = _StagedChunk()
                self._carry_on(batch, staged)
                self._loads.require_lease(self._plan.load)
                report.chunks.append(staged.report)
                parked += staged.parked

    def _throttled(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        rate = self._run.runtime.batch.max_records_per_second
        started, records = time.monotonic(), 0
        for chunk in chunks:
            records += chunk.records
            while rate and (wait := started + records * len(self._plan.tasks) / rate - time.monotonic()) > 0:
                time.sleep(min(wait, 1))
                check_deadline(self._run, self._plan.started_at)
                self._loads.require_lease(self._plan.load)
            yield chunk

    def _in_parallel(self, chunks: Iterable[Chunk]) -> Iterator[_StagedChunk]:
        """In order, and with few chunks in memory at once."""
        pending: deque[Future[_StagedChunk]] = deque()
        with ThreadPoolExecutor(self._threads, thread_name_prefix="flow-stage") as pool:
            try:
                for chunk in chunks:
                    check_deadline(self._run, self._plan.started_at)
                    pending.append(pool.submit(self._stage_chunk, chunk))
                    del chunk
                    while pending and (len(pending) > self._threads or pending[0].done()):
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                pool.shutdown(cancel_futures=True)

    def _stage_chunk(self, chunk: Chunk) -> _StagedChunk:
        key = chunk.key and f"{self._plan.fingerprint}:{chunk.key}"
        if reused := self._reusable_report(key):
            return _StagedChunk(reused)
        staged = _StagedChunk()
        if chunk.skipped:
            staged.report.counts["skipped_tombstones"] = chunk.skipped
        for raw in chunk.batches():
            staged.report.note_read(raw.batch)
            for batch in map(self._transformer.begin, self._as_ruled(raw)):
                if self._adds_up_splits:
                    staged.report.tallies = added_up([staged.report.tallies, batch.tallies])
                self._carry_on(batch, staged)
        # What waits for a whole-load step lies in this process's scratch space, which no later load has.
        reusable_as = None if staged.parked else key
        self._reports.save_chunk(self._plan.load, reusable_as, staged.report.model_dump_json(exclude_defaults=True))
        return staged

    def _as_ruled(self, raw: RawBatch) -> list[RawBatch]:
        """Without the records that have error records already, and with the corrections that were kept."""
        raw = self._quarantine.leave_out(raw) if self._quarantine else raw
        if not self._corrections:
            return [raw]
        return self._corrections.applied_to(
            raw, is_current=lambda text: self._transformer.can_resume(Resume.model_validate_json(text))
        )

    def _reusable_report(self, key: str | None) -> ChunkReport | None:
        """Of an interrupted load that staged the same input in the same way."""
        if key not in self._finished:
            return None
        report = ChunkReport.model_validate_json(self._finished[key])
        is_whole = all(self._staging.entry(blob.path) for blob in report.blobs)
        return report.model_copy(update={"reused": True}) if is_whole else None

    def _carry_on(self, batch: RecordBatch, staged: _StagedChunk) -> None:
        report, folder = staged.report, self._plan.load.folder
        if self._transformer.advance(batch):
            for target, rows in self._transformer.finish(batch).items():
                if rows.height and self._is_wanted(target, rows):
                    trimmed = rows if target.startswith(SCOPES) else self._trimmed(target, rows)
                    present = self._of_present_rows(target, trimmed)
                    blob = write_frame(self._staging, folder, present, is_temporary=ITEM in present.columns)
                    report.rows.setdefault(target, []).append(blob)
            # These are checked only at the decision, and an error record needs the record.
            doubtful = batch.rows if self._keeps_records else _with_placeholders(batch.rows)
            if doubtful.height:
                records = doubtful.select(IDENTITY).hstack(batch.describe(doubtful))
                report.records.append(write_frame(self._staging, folder, records))
        else:
            staged.parked.append(self._transformer.park(batch))
        if batch.rejects and batch.rejects[0][SPLIT][0] in (*self._removed, *self._siblings):
            # They were bad when they came, and got their error records then.
            batch.counts["filtered"] += pl.concat(batch.rejects).filter(~pl.col("kept")).height
        elif batch.rejects:
            report.rejects.append(write_frame(self._staging, folder, pl.concat(batch.rejects)))
        batch.counts.update(report.counts)
        report.counts = {name: count for name, count in batch.counts.items() if count}

    def _is_wanted(self, target: str, rows: pl.DataFrame) -> bool:
        """A dataset has a removed row's siblings already."""
        if target in self._plan.selection.skipped_targets:
            return False
        is_sibling = bool(self._siblings) and rows[SPLIT][0] in self._siblings
        return not is_sibling or bool(self._run.services.settings.targets[target.removeprefix(SCOPES)].key)

    def _of_present_rows(self, target: str, rows: pl.DataFrame) -> pl.DataFrame:
        """What is made from a removed row deletes, and is the whole truth for nothing."""
        if not self._removed or rows[SPLIT][0] not in self._removed:
            return rows
        return rows.clear() if target.startswith(SCOPES) else rows.with_columns(pl.lit(True).alias(TOMBSTONE))

    def _trimmed(self, name: str, rows: pl.DataFrame) -> pl.DataFrame:
        """A dataset's file is committed as it is, so it carries nothing more unless the decision needs it."""
        columns = fields_of(rows)
        if self._run.services.settings.targets[name].key:
            marks = [c for c in rows.columns if c.startswith((ABSENT, UNAVAILABLE, TOMBSTONE)) and rows[c].any()]
            order = [c for c in rows.columns if c.startswith((TIME, EFFECTIVE, PARENT_AGE, COMMITTED))]
            return rows.select(*columns, *ROW_IDENTITY, *marks, *order)
        if name in self._plan.screened_targets:
            columns += [c for c in rows.columns if c.startswith(ABSENT) and rows[c].any()]
        if EVENT_DIGEST in rows.columns:
            columns += [EVENT_DIGEST, LOG_POSITION]
        return rows.select(*columns, *ROW_IDENTITY) if name in self._plan.traced_datasets else rows.select(columns)
