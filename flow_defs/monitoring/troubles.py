"""Compares each pipeline's troubles with those that `notify` has told of, and writes a message for the difference."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

from flow_defs.ledger.records import Notification, Trouble
from flow_defs.monitoring.links import console_url
from flow_defs.monitoring.status import PipelineStatus
from flow_defs.problems import plural
from flow_defs.rejects.store import count_open_errors
from flow_defs.services import Services
from flow_defs.spec.project import PipelineFile, Project
from flow_defs.spec.settings import Channel

_MOST_LINES = 10
_LONGEST_LINE = 300
_BROKEN, _RUNS, _RECORDS, _FILE = "its definition", "its runs", "its error records", "the file "
_STARTS = {"failed": "has failed", "late": "is late", "rejected": "has rejected records"}
_ENDS = {"failed": "no longer fails", "late": "is no longer late", "rejected": "has no open error records any more"}


def channels(project: Project) -> list[tuple[str, Channel]]:
    """Each under a digest of its URL as it is written, so that a new value of its variable repeats nothing."""
    if not project.settings.notify:
        return []
    written = project.document.as_written["notify"]
    urls = (entry["url"] for entry in (written if isinstance(written, list) else [written]))
    names = (hashlib.sha256(url.encode()).hexdigest()[:16] for url in urls)
    return list(zip(names, project.settings.notify, strict=True))


def note_troubles(services: Services, status: PipelineStatus) -> None:
    listeners = _listeners(services.project, status.file)
    # A first look without the lock, since as a rule nothing has changed.
    if _Comparison(services, status, listeners).differs:
        with services.ledger.transaction():
            _Comparison(services, PipelineStatus(services, status.file), listeners).save()


def forget_removed_pipelines(services: Services) -> None:
    """A broken file may have had another name."""
    project, ledger = services.project, services.ledger
    for name in set(ledger.notifications.troubled_pipelines()) - {file.name for file in project.files}:
        with ledger.transaction():
            told = ledger.notifications.troubles(name)
            mended = [trouble for trouble in told if trouble.subject == _BROKEN]
            kept = set(told) - set(mended) if any(file.pipeline is None for file in project.files) else set()
            messages = [_message(project, name, t.channel, "failed", [_BROKEN], ends="all") for t in mended]
            ledger.notifications.note(name, kept, messages)


def _listeners(project: Project, file: PipelineFile) -> set[tuple[str, str]]:
    """The channels that hear of this pipeline, each with a kind of trouble. A file that cannot be read has any tag."""
    tags = {tag.casefold() for tag in file.tags}
    return {
        (name, kind)
        for name, channel in channels(project)
        if not channel.tags or file.has_unknown_tags or tags.intersection(map(str.casefold, channel.tags))
        for kind in channel.on
    }


class _Comparison:
    def __init__(self, services: Services, status: PipelineStatus, listeners: set[tuple[str, str]]) -> None:
        self._services = services
        self._status = status
        self._told = set(services.ledger.notifications.troubles(status.name))
        self._listeners = listeners
        kinds = {kind for _, kind in listeners}
        self._words = {kind: dict(self._troubles(kind)) for kind in kinds}
        self._now = {
            Trouble(pipeline=status.name, channel=channel, kind=kind, subject=subject)
            for channel, kind in listeners
            for subject in self._words[kind]
        }
        self._now |= set(self._not_over())

    @property
    def differs(self) -> bool:
        return self._now != self._told

    def _troubles(self, kind: str) -> Iterator[tuple[str, str]]:
        """Each with its subject, and its words."""
        status = self._status
        if status.is_broken:
            if kind == "failed":
                yield _BROKEN, f"Its definition is broken. {status.file.problems[0]}"
        elif kind == "late":
            # With its date it is the same trouble, also if the deadline's hour is changed.
            is_dated = bool((pipeline := status.file.pipeline) and pipeline.expect and pipeline.expect.date)
            yield from ((late.which if is_dated else str(late), f"Missing: {late}.") for late in status.late)
        elif kind == "failed":
            yield from ((_FILE + path, f"The file {path} has failed.") for path in status.failed_files)
            if status.failure:
                yield _RUNS, status.failure
        elif count := count_open_errors(self._services, status.name, only_committed=True):
            yield _RECORDS, f"It has {plural(count, 'open error record')}."

    def _not_over(self) -> Iterator[Trouble]:
        """A broken pipeline shows nothing else, and a file that is being tried again has not loaded yet."""
        if self._status.is_broken:
            yield from self._told
            return
        of_files = [trouble for trouble in self._told - self._now if trouble.subject.startswith(_FILE)]
        files = self._services.ledger.files.named(self._status.name, {t.subject.removeprefix(_FILE) for t in of_files})
        unloaded = {_FILE + path for path, file in files.items() if file.status in ("pending", "processing")}
        yield from (trouble for trouble in of_files if trouble.subject in unloaded)

    def save(self) -> None:
        project, name, messages = self._services.project, self._status.name, []
        started, ended, left = (_subjects(part) for part in (self._now - self._told, self._told - self._now, self._now))
        for (channel, kind), subjects in ended.items():
            if (channel, kind) in self._listeners or _BROKEN in subjects:
                ends = "some" if (channel, kind) in left else "all"
                messages.append(_message(project, name, channel, kind, subjects, ends=ends))
        for (channel, kind), subjects in started.items():
            words = [text for subject, text in self._words[kind].items() if subject in subjects]
            messages.append(_message(project, name, channel, kind, words, ends=None))
        self._services.ledger.notifications.note(name, self._now, messages)


def _subjects(troubles: set[Trouble]) -> Mapping[tuple[str, str], list[str]]:
    """By channel and kind."""
    found: dict[tuple[str, str], list[str]] = {}
    for trouble in sorted(troubles, key=lambda trouble: (trouble.channel, trouble.kind, trouble.subject)):
        found.setdefault((trouble.channel, trouble.kind), []).append(trouble.subject)
    return found


def _message(
    project: Project, name: str, channel: str, kind: str, lines: Sequence[str], ends: str | None
) -> Notification:
    """`ends`: whether these are `all` or `some` of the troubles of their kind, if they have ended."""
    title = f"{name} {_STARTS[kind]}"
    if ends:
        title = f"Resolved: {name} {_ENDS[kind]}" if ends == "all" else f"Partly resolved: {title}"
        lines = [f"Resolved: {subject}." for subject in lines]
    shown = [" ".join(project.secrets.redact(line).split())[:_LONGEST_LINE] for line in lines[-_MOST_LINES:]]
    shown += [f"And {len(lines) - _MOST_LINES:,} more."] * (len(lines) > _MOST_LINES)
    link = console_url(project, f"pipelines/{name}" if name in project.pipelines else "")
    return Notification(channel=channel, title=title, body="\n".join([*shown, link]), is_relief=bool(ends))
