"""Step 1: take the lease, finish what was interrupted, claim the input and cut it into tasks."""

import hashlib
import math
import time
from collections.abc import Sequence
from typing import Any

from flow_defs.ledger.loads import LoadId
from flow_defs.load.agreement import check_agreement, check_not_renamed
from flow_defs.load.progress import Progress
from flow_defs.load.set_aside import stage_set_aside
from flow_defs.problems import FlowError
from flow_defs.records.stored import Split, Stored
from flow_defs.sources.registry import source_for
from flow_defs.sources.source import Run, Selection, Source, Task
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project
from flow_defs.targets.snapshot import Snapshot
from flow_defs.targets.table import Refusals
from flow_defs.usercode.digest import code_digest
from flow_defs.usercode.runner import UserCode

# Parameters that cannot change what a chunk's staged files hold.
_NOT_IN_A_CHUNK: dict[str, Any] = {
    "files": True,
    "reprocess": True,
    "batch": True,
    "after": True,
    "chunking": {"clean_pending"},
}


class Plan(Stored):
    pipeline: str
    number: int
    started_at: float
    definition: str
    selection: Selection
    tasks: list[Task] = []
    lookups: dict[str, Snapshot | None] = {}
    refusals: dict[str, Refusals] = {}
    # Equal for loads in which equal input gives equal staged files.
    fingerprint: str = ""

    @property
    def load(self) -> LoadId:
        return LoadId(self.pipeline, self.number)

    @property
    def splits(self) -> list[Split]:
        return self.selection.splits

    @property
    def is_empty(self) -> bool:
        return not self.splits and not self.selection.faults


def plan_of_run(run: Run, run_id: str) -> Plan | None:
    """None once its load is committed."""
    load = run.services.ledger.loads.of_run(run.pipeline.name, run_id)
    return Plan.model_validate_json(load.plan) if load and load.plan else None


def definition_digest(project: Project, pipeline: Pipeline) -> str:
    """Of everything that decides what becomes of a record: the pipeline, its targets, its variables and code."""
    digest = hashlib.sha256(
        pipeline.model_dump_json(include={"source", "steps", "outputs", "runtime", "options"}).encode()
    )
    for name in filter(None, (*pipeline.target_names, *pipeline.lookup_names, pipeline.source.table)):
        digest.update(project.settings.targets[name].model_dump_json(exclude={"description"}).encode())
    digest.update(repr(pipeline.env_values).encode())
    references = [step.python for step in pipeline.steps] + [pipeline.runtime.serialization.reader]
    digest.update(code_digest(project.root, filter(None, references)).encode())
    return digest.hexdigest()


def check_deadline(run: Run, started_at: float) -> None:
    limit = run.pipeline.options.timeout_seconds
    if limit is not None and time.time() > started_at + limit:
        raise FlowError(
            f"The run is past its timeout of {limit:g} s (options.timeout_seconds), so no more steps start."
        )


def make_plan(run: Run, load: LoadId, progress: Progress) -> Plan:
    """The caller holds the lease."""
    services, pipeline, started_at = run.services, run.pipeline, time.time()
    source = source_for(run)
    check_agreement(run)
    check_not_renamed(services, pipeline)
    earlier = plan_of_run(run, run.retry_of) if run.retry_of else None
    with UserCode(services.project.root, pipeline.options.packages) as code:
        selection = source.select(load, earlier.selection if earlier else None, code)
        definition = definition_digest(services.project, pipeline)
        plan = Plan(
            pipeline=pipeline.name,
            number=load.number,
            started_at=started_at,
            definition=definition,
            selection=selection,
        )
        if plan.is_empty:
            return plan
        code.prepare()
    if run.runtime.chunking.clean_pending or run.runtime.reprocess.resets:
        services.ledger.loads.forget_chunks(load)
    if selection.effects.redone and (set_aside := stage_set_aside(run, load, selection)):
        plan.selection.set_aside = set_aside
        plan.selection.notes.append("Records that it had set aside count as filtered; their error records stand.")
    if pipeline.lookup_names:
        with services.sql() as sql:
            plan.lookups = {n: services.warehouse.table(n).snapshot(sql, load.folder) for n in pipeline.lookup_names}
    plan.refusals = refusals_of(run)
    plan.tasks = _tasks(run, source, selection.splits)
    plan.fingerprint = _fingerprint(run, plan)
    services.ledger.loads.save_plan(load, plan.model_dump_json(exclude_defaults=True))
    progress.planned(plan.splits, len(plan.tasks))
    return plan


def refusals_of(run: Run) -> dict[str, Refusals]:
    found = {name: run.services.warehouse.table(name).refusals() for name in run.pipeline.target_names}
    return {name: refusals for name, refusals in found.items() if refusals}


def _fingerprint(run: Run, plan: Plan) -> str:
    # PostgreSQL's version counts only Flow Defs' own commits, so a copied lookup is never taken to be the same.
    lookups = [
        (name, snapshot and (snapshot.table_id, [f.path for f in snapshot.files]))
        for name, snapshot in plan.lookups.items()
    ]
    own_id = run.id if "run_id" in run.runtime.metadata.columns else ""
    parameters = run.runtime.model_dump_json(exclude=_NOT_IN_A_CHUNK)
    left_out = plan.selection.skip, plan.selection.set_aside and plan.selection.set_aside.rows
    # The run may have a reader other than the pipeline's.
    reader = code_digest(run.services.project.root, filter(None, [run.runtime.serialization.reader]))
    everything = plan.definition, parameters, reader, lookups, plan.refusals, own_id, left_out
    return hashlib.sha256(repr(everything).encode()).hexdigest()[:24]


def _tasks(run: Run, source: Source, splits: Sequence[Split]) -> list[Task]:
    if not splits:
        return []
    total = sum(split.size for split in splits)
    wanted = math.ceil(total / (run.services.settings.execution.unit_megabytes * (1 << 20)))
    count = min(run.runners, run.runtime.batch.max_runners or run.runners, wanted)
    if count <= 1 or not source.splits_splits or any(step.sees_whole_load for step in run.pipeline.steps):
        return [Task(splits=list(range(len(splits))))]
    share = total / count
    chunking = run.runtime.chunking
    # Only a reader from the start knows where records begin, so runners of one large file each cut all of it.
    if source.splits_chunks and chunking.enabled and max(split.size for split in splits) > 1.5 * share:
        return [Task(splits=list(range(len(splits))), stripe=stripe, stripes=count) for stripe in range(count)]
    groups: dict[int, list[int]] = {}
    before = 0
    for index, split in enumerate(splits):
        groups.setdefault(min(count - 1, int((before + split.size / 2) / share)), []).append(index)
        before += split.size
    return [Task(splits=group) for group in groups.values()]
