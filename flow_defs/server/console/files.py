"""A pipeline's files, and what is done with those that are chosen."""

import glob

from starlette.responses import Response

from flow_defs.operations import files
from flow_defs.problems import UsageError, plural
from flow_defs.server.console.launching import reset_effects
from flow_defs.server.console.visit import Visit
from flow_defs.spec.overrides import Overrides
from flow_defs.spec.runtime import FILE_STATUSES

_FILTERS = ("select", "status", "min_size", "max_size", "modified_after", "modified_before")
_FILES_ON_A_PAGE = 100
_FIRST = ("processing", "failed", "pending")


def listing(visit: Visit) -> Response:
    given = {name: text for name in _FILTERS if (text := visit.text(name))}
    part = given.get("select", "")
    is_glob = not set("*?[").isdisjoint(part)
    found, mistake = [], None
    try:
        wanted = files.file_filters(
            {name: text for name, text in given.items() if is_glob or name != "select"}, "Filter"
        )
        found = files.known_files(visit.services, visit.name, wanted)
    except UsageError as error:
        mistake = str(error)
    if not is_glob:
        found = [file for file in found if part.casefold() in file.path.casefold()]
    found.sort(key=lambda file: (_FIRST.index(file.status) if file.status in _FIRST else len(_FIRST), -file.modified))
    paging = visit.paging(len(found), _FILES_ON_A_PAGE)
    return visit.page(
        "files.html",
        400 if mistake else 200,
        files=found[paging.offset : paging.offset + paging.size],
        paging=paging,
        filters=given,
        mistake=mistake,
        counts=visit.services.ledger.files.counts(visit.name),
        statuses=FILE_STATUSES,
    )


def sync(visit: Visit) -> Response:
    files.sync(visit.services, visit.name)
    return visit.redirect("files", synced=1)


def run(visit: Visit) -> Response:
    return visit.launch({"files": {"select": _as_globs(_chosen(visit))}})


def reset(visit: Visit) -> Response:
    paths, on_change = _chosen(visit), visit.text("on_change")
    overrides: Overrides = {"files": {"select": _as_globs(paths)}, "reprocess": {"reset": True}}
    if on_change:
        overrides["files"]["on_change"] = on_change
    if visit.is_confirmed:
        return visit.launch(overrides)
    runtime = visit.runtime(overrides)
    return visit.ask_first(
        f"Reset {plural(len(paths), 'file')}?",
        reset_effects(visit, runtime),
        "Reset and load again",
        "files",
        items=paths,
        asks_on_change=visit.pipeline.appends(visit.project.settings.targets) and runtime.files.on_change is None,
    )


def dismiss(visit: Visit) -> Response:
    paths = _chosen(visit)
    if visit.is_confirmed:
        dismissed = files.dismiss(visit.services, visit.name, paths, visit.user, lambda note: None)
        return visit.redirect("files", dismissed=len(dismissed))
    for file in visit.services.ledger.files.named(visit.name, paths).values():
        if file.status not in ("failed", "unmatched"):
            raise UsageError(f"{file.path} is {file.status}. Only a failed file can be dismissed.")
    effects = ["Their records will not be loaded, and they no longer hold back other files. No table changes."]
    if visit.pipeline.source.delivery_unit == "folder":
        effects.append("The other failed files of their folders are dismissed with them.")
    effects.append("A file is taken up again when it is sent with other bytes, or is reset.")
    return visit.ask_first(f"Dismiss {plural(len(paths), 'file')}?", effects, "Dismiss", "files", items=paths)


def _chosen(visit: Visit) -> list[str]:
    if paths := visit.given.getlist("path"):
        return paths
    raise UsageError("No file is chosen. Tick at least one.")


def _as_globs(paths: list[str]) -> list[str]:
    """If `a[1].csv` has gone meanwhile, it must not stand for `a1.csv`."""
    return list(map(glob.escape, paths))
