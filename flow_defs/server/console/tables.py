"""A target's columns, counts and rows."""

from starlette.responses import Response

from flow_defs.operations.audit import record_act
from flow_defs.operations.tables import rows_as_text, target_named
from flow_defs.problems import UsageError, plural
from flow_defs.rejects.masking import MASK, masked_columns
from flow_defs.server.access.roles import Role
from flow_defs.server.console.visit import Visit
from flow_defs.spec.targets import ADDED_COLUMNS

_ROWS_ON_A_PAGE = 50


def may_see_rows(visit: Visit) -> bool:
    return visit.rights.sees_values(visit.project.writers(visit.name))


def show(visit: Visit) -> Response:
    name, services, is_asked = visit.name, visit.services, visit.request.method == "POST"
    target, table, writers = target_named(services, name), services.warehouse.table(name), visit.project.writers(name)
    state = table.state()
    paging = visit.paging(table.estimated_rows() if state else 0, _ROWS_ON_A_PAGE)
    sensitive = _sensitive(visit)
    reveals = is_asked and "reveal" in visit.given and bool(sensitive)
    having = (visit.given.get("column", ""), visit.given["value"]) if is_asked and visit.given.get("value") else None
    columns: list[str] = []
    rows: list[tuple[str | None, ...]] = []
    mistake = None
    if state and may_see_rows(visit):
        try:
            if having and having[0] in sensitive and not reveals:
                raise UsageError(f"{having[0]} is sensitive. To look for a value in it, choose Find and reveal.")
            with services.sql() as sql:
                columns, rows = rows_as_text(services, sql, name, paging.size, 0 if having else paging.offset, having)
        except UsageError as error:
            mistake = str(error)
    for writer in writers if reveals and not mistake else ():
        record_act(services, writer, visit.user, "revealed", f"{plural(len(rows), 'row')} of {name}", [])
    # Of a column that is no longer declared, nobody knows where its values came from.
    harmless = {*target.columns, *ADDED_COLUMNS} - sensitive
    hidden = [bool(sensitive) and not reveals and column not in harmless for column in columns]
    return visit.page(
        "table.html",
        400 if mistake else 200,
        target=target,
        state=state,
        sensitive=sensitive,
        writers=[writer for writer in writers if visit.rights.holds(Role.VIEWER, [writer])],
        sees_rows=may_see_rows(visit),
        columns=columns,
        rows=[[text and MASK if hides else text for hides, text in zip(hidden, row, strict=True)] for row in rows],
        paging=paging,
        having=having,
        reveals=reveals,
        mistake=mistake,
    )


def _sensitive(visit: Visit) -> set[str]:
    """All of them while a pipeline's file cannot be read, since that may be the one that says which are."""
    project = visit.project
    if any(file.pipeline is None for file in project.files):
        return set(project.settings.targets[visit.name].columns)
    return masked_columns(project, visit.name)
