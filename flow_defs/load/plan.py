"""Step 1: with the lease in hand, check the tables, claim the input and cut it into tasks."""

import hashlib
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from flow_defs.ledger.ledger import Ledger
from flow_defs.ledger.records import LoadId
from flow_defs.load.key_fields import key_fields
from flow_defs.problems import FlowError
from flow_defs.records.load_kind import LOAD_KINDS, LoadKind
from flow_defs.records.split import Split
from flow_defs.records.stored import Stored
from flow_defs.recovery.consistency import check_consistency
from flow_defs.recovery.planner import select_input
from flow_defs.recovery.renames import check_not_renamed
from flow_defs.sources.grouping import read_options
from flow_defs.sources.kept_corrections import stage_kept_corrections
from flow_defs.sources.opening import feed_of, source_for_run
from flow_defs.sources.run import Run
from flow_defs.sources.selection import PlanContext, Selection, Task
from flow_defs.sources.source import Feed
from flow_defs.spec.log_needs import has_ordered_readers, is_overwritten
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project
from flow_defs.targets.snapshot import Snapshot
from flow_defs.targets.table import Refusals
from flow_defs.transaction.progress import Progress
from flow_defs.usercode.digest import code_digest
from flow_defs.usercode.runner import UserCode
from flow_defs.writes.history import is_up_to_date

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
    # The datasets whose staged rows must say which record they come from.
    traced_datasets: list[str] = []
    # Equal for loads in which equal input gives equal staged files.
    fingerprint: str = ""

    @property
    def load(self) -> LoadId:
        return LoadId(self.pipeline, self.number)

    @property
    def splits(self) -> list[Split]:
        return self.selection.splits

    @property
    def kind(self) -> LoadKind:
        return LOAD_KINDS[self.selection.kind]

    @property
    def screened_targets(self) -> list[str]:
        return [name for name, refusals in self.refusals.items() if refusals.needs_screen]

    @property
    def is_empty(self) -> bool:
        return not (self.splits or self.selection.faults or self.selection.rebuilds)


def plan_of_run(run: Run, run_id: str) -> Plan | None:
    """None once its load is committed."""
    load = run.services.ledger.loads.latest_of_run(run.pipeline.name, run_id)
    return saved_plan(run.services.ledger, load.id) if load else None


def saved_plan(ledger: Ledger, load: LoadId) -> Plan | None:
    text = ledger.loads.plan(load)
    return None if text is None else Plan.model_validate_json(text)


def definition_digest(project: Project, pipeline: Pipeline) -> str:
    """Of everything that decides what becomes of a record: the pipeline, its targets, its variables and code."""
    digest = hashlib.sha256(
        pipeline.model_dump_json(include={"source", "steps", "outputs", "runtime", "options"}).encode()
    )
    for name in (*pipeline.target_names, *pipeline.targets_read):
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
    check_consistency(run)
    check_not_renamed(services, pipeline)
    feed = feed_of(run)
    failed = plan_of_run(run, run.retry_of) if run.retry_of else None
    with UserCode(services.project.root, pipeline.options.packages) as code, ExitStack() as resources:
        retried = failed.selection if failed else None
        context = PlanContext(run, load, read_options(run, code), retried, resources, partial(key_fields, run))
        plan = Plan(
            pipeline=pipeline.name,
            number=load.number,
            started_at=started_at,
            definition=definition_digest(services.project, pipeline),
            selection=select_input(feed.selector(context)),
        )
        plan.selection.rebuilds = plan.is_empty and _lacks_history(run)
        if plan.is_empty:
            return plan
        if plan.kind.reads_source:
            plan.selection.corrections = stage_kept_corrections(source_for_run(run), load, plan.splits)
        code.prepare()
    if run.runtime.chunking.clean_pending or run.resets:
        with services.ledger.fenced(load):
            services.ledger.staging.forget_chunks(pipeline.name)
    if pipeline.lookup_names:
        with services.sql() as sql:
            plan.lookups = {n: services.warehouse.table(n).snapshot(sql, load.folder) for n in pipeline.lookup_names}
    plan.refusals = refusals_of(run)
    plan.traced_datasets = [name for name in pipeline.target_names if _needs_identity(run, plan, name)]
    plan.tasks = _tasks(run, feed_of(run, plan.selection), plan.splits) if plan.splits else []
    plan.fingerprint = _fingerprint(run, plan)
    services.ledger.loads.save_plan(load, plan.model_dump_json(exclude_defaults=True))
    progress.planned(plan.splits, len(plan.tasks))
    return plan


def _lacks_history(run: Run) -> bool:
    """Whether a history is new, was lost or has other tracked columns, though its entity has rows."""
    services = run.services
    loaded = [
        name
        for name in run.pipeline.target_names
        if services.settings.histories(name) and services.warehouse.table(name).state()
    ]
    return not all(is_up_to_date(services, name) for name in services.settings.histories(*loaded))


def refusals_of(run: Run) -> dict[str, Refusals]:
    found = {name: run.services.warehouse.table(name).refusals() for name in run.pipeline.target_names}
    return {name: refusals for name, refusals in found.items() if refusals}


def rejects_at_the_decision(run: Run, plan: Plan) -> bool:
    targets = run.services.settings.targets
    return bool(plan.screened_targets) or any(targets[name].references for name in run.pipeline.target_names)


def _needs_identity(run: Run, plan: Plan, target: str) -> bool:
    """A dataset's staged files are committed as they are, unless the decision has to tell their rows apart."""
    project, splits = run.services.project, plan.splits
    if run.shared_with or rejects_at_the_decision(run, plan) or plan.kind.is_late:
        return True
    if (
        run.pipeline.source.version_fields
        or run.pipeline.source.envelope
        or any(split.is_removed for split in splits)
        or has_ordered_readers(project, target)
    ):
        return True
    is_one_delivery = (
        len({split.placement.delivery for split in splits}) == 1 and not splits[0].placement.later_positions
    )
    return is_overwritten(project, target) and not is_one_delivery


def _fingerprint(run: Run, plan: Plan) -> str:
    # PostgreSQL's version counts only Flow Defs' own commits, so a copied lookup is never taken to be the same.
    lookups = [
        (name, snapshot and (snapshot.table_id, [f.path for f in snapshot.files]))
        for name, snapshot in plan.lookups.items()
    ]
    own_id = run.id if "run_id" in run.runtime.metadata.columns else ""
    parameters = run.runtime.model_dump_json(exclude=_NOT_IN_A_CHUNK)
    left_out = plan.selection.skipped_targets, plan.selection.quarantined and plan.selection.quarantined.rows
    # The run may have a reader other than the pipeline's.
    reader = code_digest(run.services.project.root, filter(None, [run.runtime.serialization.reader]))
    corrections = run.services.ledger.errors.rulings(run.pipeline.name, "corrected")
    everything = (
        plan.definition,
        parameters,
        reader,
        lookups,
        plan.refusals,
        own_id,
        left_out,
        corrections,
        plan.traced_datasets,
    )
    return hashlib.sha256(repr(everything).encode()).hexdigest()[:24]


def _tasks(run: Run, feed: Feed, splits: Sequence[Split]) -> list[Task]:
    everything, total = list(range(len(splits))), sum(split.size for split in splits)
    wanted = math.ceil(total / (run.services.settings.execution.unit_megabytes * (1 << 20)))
    count = min(run.runners, run.runtime.batch.max_runners or run.runners, wanted)
    if count <= 1 or feed.parallelism == "none" or run.pipeline.has_whole_load_step:
        return [Task(splits=everything)]
    share = total / count
    # Only a reader from the start knows where records begin, so runners of one large file each cut all of it.
    can_stripe = feed.parallelism == "chunks" and run.runtime.chunking.enabled
    if can_stripe and max(split.size for split in splits) > 1.5 * share:
        return [Task(splits=everything, stripe=stripe, stripes=count) for stripe in range(count)]
    return _even_tasks(splits, count, share)


def _even_tasks(splits: Sequence[Split], count: int, share: float) -> list[Task]:
    """Neighbouring splits, of about `share` bytes for each task."""
    groups: dict[int, list[int]] = {}
    before = 0
    for index, split in enumerate(splits):
        groups.setdefault(min(count - 1, int((before + split.size / 2) / share)), []).append(index)
        before += split.size
    return [Task(splits=group) for group in groups.values()]
