"""`flow validate --connect`: tries every system and location, without changing anything in it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from flow_defs import plugins
from flow_defs.problems import FlowError, OutageError, Problem, unexpected
from flow_defs.recovery.consistency import obstacles
from flow_defs.rejects.destinations.opening import sink_for
from flow_defs.services import Services
from flow_defs.sources.opening import source_of
from flow_defs.spec.document import Document
from flow_defs.spec.model import Key
from flow_defs.spec.places import OWN_PLACES
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import Destination
from flow_defs.spec.systems import FilesSystem
from flow_defs.transaction.retries import as_outage

_AT_ONCE = 8


class _Probe(NamedTuple):
    document: Document
    key: Key
    attempt: Callable[[Services], object]


def connection_problems(project: Project) -> list[Problem]:
    """A pipeline's own source and destinations are tried only if their system answers."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        shared = list(_shared_probes(project))
        found = dict(zip((probe.key for probe in shared), pool.map(partial(_try, project), shared), strict=True))
        down = {str(key[-1]) for key, problem in found.items() if problem and key[0] == "systems"}
        own = [] if found.get(("state",)) else pool.map(partial(_try, project), _pipeline_probes(project, down))
        # Two pipelines may find the same fault in a target.
        return list(dict.fromkeys(filter(None, [*found.values(), *own])))


def _try(project: Project, probe: _Probe) -> Problem | None:
    try:
        with Services(project, leaves_no_trace=True) as services:
            probe.attempt(services)
    except Exception as error:
        reason = error if isinstance(error, FlowError) else as_outage(error) or unexpected(error)
        return probe.document.problem(probe.key, project.secrets.redact(str(reason)))
    return None


def _shared_probes(project: Project) -> Iterator[_Probe]:
    settings, document = project.settings, project.document
    for name in OWN_PLACES:
        yield _Probe(document, (name,), partial(_try_location, getattr(settings, name)))
    if settings.state:
        yield _Probe(document, ("state",), lambda services: services.ledger)
    for name in settings.systems:
        yield _Probe(document, ("systems", name), partial(_try_system, name))


def _pipeline_probes(project: Project, down: set[str]) -> Iterator[_Probe]:
    for name, pipeline in project.pipelines.items():
        document = project.file(name).document
        if pipeline.source.plugin.system_type and pipeline.source.system not in down:
            yield _Probe(document, ("source",), partial(_try_source, name))
        for target in pipeline.target_names:
            declared = project.settings.targets[target]
            if not declared.managed and declared.system not in down:
                yield _Probe(project.document, ("targets", target), partial(_try_target, name, target))
        for destination in pipeline.runtime.errors.destinations:
            if destination.system not in down:
                yield _Probe(document, ("runtime", "errors", "to"), partial(_try_destination, destination))


def _try_location(url: str, services: Services) -> None:
    services.own_store(url).check()


def _try_source(name: str, services: Services) -> None:
    source_of(services, services.project.pipeline(name)).check_connection()


def _try_target(name: str, target: str, services: Services) -> None:
    pipeline = services.project.pipeline(name)
    if found := obstacles(services, pipeline, target, pipeline.runtime.added_columns):
        raise FlowError("\n".join(found))


def _try_destination(destination: Destination, services: Services) -> None:
    sink = sink_for(destination, services.settings.systems[destination.system], services.project.root)
    if check := getattr(sink, "check", None):
        check()


def _try_system(name: str, services: Services) -> None:
    system = services.settings.systems[name]
    if isinstance(system, FilesSystem):
        _try_files(name, system, services)
    elif system.type in plugins.targets:
        # Asking about a table that cannot exist makes it connect.
        services.warehouse.table_in(name, "_").state()
    elif system.destination_name in plugins.destinations:
        _try_destination(Destination(system=name), services)


def _try_files(name: str, system: FilesSystem, services: Services) -> None:
    store = services.system_store(name)
    pipelines = services.project.pipelines.values()
    # The folder of a destination is made when it is first written to.
    is_read = any(pipeline.source.system == name for pipeline in pipelines)
    is_written = any(to.system == name for pipeline in pipelines for to in pipeline.runtime.errors.destinations)
    if not store.exists() and (is_read or not (is_written or store.local_path)):
        raise OutageError(f"The folder {store.url} does not exist.")
    store.check()
    if system.pgp:
        from flow_defs.storage.pgp import keyring_for

        keyring_for(system.pgp, services.project.root).check()
