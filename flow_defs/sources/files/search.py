"""What `flow recover` does for lost files: it looks for their bytes in the source, and then in the archives."""

from collections import defaultdict
from collections.abc import Sequence

from flow_defs.ledger.records import Delivery, InputKey, LoadId
from flow_defs.ledger.updates import MarkFilesLoaded, find_update
from flow_defs.problems import FlowError, plural, some
from flow_defs.records.split import ArchivedCopy
from flow_defs.services import Services
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.lost import LostFiles, is_restored_by_any_run
from flow_defs.sources.files.moves import Moves
from flow_defs.sources.files.sync import sync
from flow_defs.sources.run import Run
from flow_defs.spec.pipeline import Output, Pipeline
from flow_defs.transaction.journal import has_journal, read_journal

# A recovery is a run too, and has no result. The last load is among these.
_RECENT_RUNS = 20


def search_for_lost_files(services: Services, pipeline: Pipeline, holder: LoadId, *, gives_up: bool) -> list[str]:
    """Gives what it found, in sentences."""
    if not services.ledger.deliveries.awaiting_reload(pipeline.name):
        return []
    sync(services, pipeline, pipeline.runtime)
    Moves(Run(services, pipeline, pipeline.runtime, "recover"), FileCollection(services, pipeline)).follow(holder)
    _give_up_overwritten(services, LostFiles(services, pipeline), holder)
    lost = LostFiles(services, pipeline)
    away = [delivery for delivery in lost.deliveries if not lost.is_in_source(delivery)]
    found = _copies_to_read(services, pipeline, lost, away)
    if gives_up:
        for key in _failed_last_time(services, pipeline, away):
            found.pop(key, None)
    gone = [delivery for delivery in away if delivery.key not in found]
    # The file list speaks of each file's last delivery, and that comes last.
    is_in_archive = {delivery.path: delivery.key in found for delivery in away}
    ledger = services.ledger
    with ledger.fenced(holder):
        ledger.deliveries.save_search(pipeline.name, found)
        ledger.inputs.give_up(pipeline.name, gone if gives_up else ())
        ledger.files.change(
            pipeline.name, is_in_archive, lambda file: file.searched_for(is_in_archive=is_in_archive[file.path])
        )
    return _in_words(len(lost.deliveries) - len(away), len(found), gone, gives_up)


def require_searched(services: Services, pipeline: Pipeline) -> None:
    """Until then, new files would overtake those in the archive, and retention might remove them."""
    if any(delivery.archived_copy is None for delivery in services.ledger.deliveries.awaiting_reload(pipeline.name)):
        raise FlowError(f"A recovery is not finished. Nothing was written. To finish it: flow recover {pipeline.name}")


def _give_up_overwritten(services: Services, lost: LostFiles, holder: LoadId) -> None:
    """A table that each delivery overwrites needs only the last."""
    if not any(output.replaces_table for delivery in lost.deliveries for output in lost.outputs_lacking(delivery)):
        return
    in_a_table = (d for d in services.ledger.deliveries.all(holder.pipeline) if d.awaits_reload or not d.lacking)
    last = max(delivery.placement.delivery for delivery in in_a_table)
    overwritten = [
        delivery
        for delivery in lost.deliveries
        if delivery.placement.delivery < last
        and all(_keeps_only_the_last(services, o) for o in lost.outputs_lacking(delivery))
    ]
    done = [delivery.path for delivery in overwritten if lost.is_in_source(delivery)]
    with services.ledger.fenced(holder):
        services.ledger.files.change(holder.pipeline, done, lambda file: file.skipped(file.note, is_loaded=True))
        services.ledger.inputs.give_up(holder.pipeline, overwritten)


def _keeps_only_the_last(services: Services, output: Output) -> bool:
    """In an entity, the row of a rejected record is that of an earlier delivery."""
    settings = services.settings
    keeps_earlier_rows = settings.targets[output.target].key and services.ledger.errors.any_committed(
        services.project.writers(output.target)
    )
    return output.replaces_table and not keeps_earlier_rows and not settings.histories(output.target)


def _copies_to_read(
    services: Services, pipeline: Pipeline, lost: LostFiles, away: Sequence[Delivery]
) -> dict[InputKey, ArchivedCopy]:
    if is_restored_by_any_run(services, pipeline):
        return {}
    copies = _archived_copies(services, pipeline, [delivery for delivery in away if not lost.is_overtaken(delivery)])
    return {delivery.key: copies[delivery.digest] for delivery in away if delivery.digest in copies}


def _archived_copies(services: Services, pipeline: Pipeline, deliveries: Sequence[Delivery]) -> dict[str, ArchivedCopy]:
    """By digest. Only files of the right size are read."""
    if not deliveries:
        return {}
    wanted_by_size = defaultdict(set)
    for delivery in deliveries:
        wanted_by_size[delivery.size].add(delivery.digest)
    collection, wanted = FileCollection(services, pipeline), {delivery.digest for delivery in deliveries}
    encrypted = {delivery.path for delivery in deliveries if collection.contents.is_encrypted(delivery.path)}
    copies: dict[str, ArchivedCopy] = {}
    urls = collection.archive_urls(pipeline.runtime.after) | _archives_in_journal(services, pipeline, deliveries)
    for url in sorted(urls):
        archive = collection.archive(url)
        for entry in archive.list():
            is_possible = wanted_by_size[entry.size] - copies.keys() or entry.path in encrypted
            digest = collection.contents.digest_if_any(entry.path, entry.version, archive) if is_possible else None
            if digest in wanted and digest not in copies:
                copies[digest] = ArchivedCopy(url=url, path=entry.path, version=entry.version)
    return copies


def _archives_in_journal(services: Services, pipeline: Pipeline, deliveries: Sequence[Delivery]) -> set[str]:
    """A ledger that was rebuilt does not know the archives that single runs were told to use."""
    urls = set()
    for load in {LoadId(pipeline.name, delivery.load) for delivery in deliveries}:
        if has_journal(services.metadata_store, load):
            loaded = find_update(read_journal(services.metadata_store, load).updates, MarkFilesLoaded)
            if loaded and loaded.after and loaded.after.archive_url:
                urls.add(loaded.after.archive_url)
    return urls


def _failed_last_time(services: Services, pipeline: Pipeline, away: Sequence[Delivery]) -> set[InputKey]:
    """The deliveries whose archived copies the last run failed on."""
    results = (run.result for run in services.ledger.runs.latest(pipeline.name, _RECENT_RUNS) if run.result)
    failed = {file["path"] for file in next(results, {}).get("files", ()) if file["error"]}
    oldest: dict[str, InputKey] = {}
    for delivery in away:
        if delivery.archived_copy and delivery.path in failed:
            oldest.setdefault(delivery.path, delivery.key)
    return set(oldest.values())


def _in_words(in_source: int, in_archive: int, gone: Sequence[Delivery], gives_up: bool) -> list[str]:
    done = []
    if in_source:
        done.append(f"{plural(in_source, 'file')} will be read again from the source.")
    if in_archive:
        done.append(f"{plural(in_archive, 'file')} will be read again from the archive.")
    if gone:
        fate = "Given up" if gives_up else "Put back as it was, each will be loaded"
        paths = sorted({delivery.path for delivery in gone})
        done.append(f"{plural(len(gone), 'file')} changed or removed since. {fate}: {some(paths)}.")
    return done
