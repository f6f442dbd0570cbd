"""Takes out the records that only the tables show to be bad: orphans, and those that a table refuses."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from operator import methodcaller

from flow_defs.checks.orphans import Orphans
from flow_defs.checks.placeholders import find_unfilled_placeholders
from flow_defs.checks.refused_rows import OutputScreen
from flow_defs.records.hidden_columns import IDENTITY
from flow_defs.storage.sql import quoted
from flow_defs.targets.screen import RefusedRow, Screen
from flow_defs.writes.load_writes import LoadWrites
from flow_defs.writes.repeats import drop_repeated_changes
from flow_defs.writes.table_write import TableWrite


def find_late_rejects(writes: LoadWrites, screened: Collection[str], *, inline: bool, needs_trial: bool) -> str | None:
    """Gives their identity, cause, `entity` and `kept`. `screened` are the targets whose tables may refuse a row."""
    for write in writes.outputs:
        drop_repeated_changes(write, is_screened=write.name in screened)
    found = [find_unfilled_placeholders(writes.outputs)]
    while refused := find_orphans_and_refused(
        writes.outputs, writes.to_target, screened, inline=inline, needs_trial=needs_trial
    ):
        # The value that a placeholder stands for may have been in one of these.
        unfilled = find_unfilled_placeholders(writes.outputs) if writes.outputs[0].sql.exists(refused) else None
        found += [refused, unfilled]
        if unfilled is None:
            break
    queries = [f"FROM {table}" for table in found if table]
    return writes.outputs[0].sql.table(" UNION ALL ".join(queries)) if queries else None


def find_orphans_and_refused(
    writes: Sequence[TableWrite],
    to_target: Callable[[str], TableWrite],
    screened: Collection[str],
    *,
    inline: bool,
    needs_trial: bool = False,
) -> str | None:
    outputs = [write for write in writes if write.rows]
    systems = {write.target.system for write in outputs if write.name in screened}
    if not systems and not any(write.target.references for write in outputs):
        return None
    orphans = Orphans(outputs, to_target, inline=inline)
    orphans.reject()
    # A foreign key may lead to any table of the same system.
    _reject_refused([write for write in outputs if write.target.system in systems], orphans, needs_trial=needs_trial)
    orphans.set_to_null()
    for write in writes:
        write.orphans = write.sql.view(f"FROM {orphans.found} WHERE NOT kept")
        if write.rows:
            write.orphan_rows = write.sql.view(
                f"FROM {write.rows} SEMI JOIN {write.orphans} USING ({quoted(IDENTITY)})"
            )
            write.rows = write.sql.view(f"FROM {orphans.without_rejected(write)}")
    return orphans.found


def _reject_refused(writes: Sequence[TableWrite], orphans: Orphans, *, needs_trial: bool) -> None:
    with ExitStack() as closing:
        outputs: list[OutputScreen] = []
        for write in writes:
            outputs.append(OutputScreen(write, orphans.found, needs_trial=needs_trial))
            if screen := outputs[-1].screen:
                closing.callback(screen.close)

        def any_refuses(ask: Callable[[Screen], list[RefusedRow]]) -> bool:
            for output in outputs:
                output.catch_up()
            return any(output.reject(ask) for output in outputs)

        # Duplicates after the invalid, so that a value goes to the first record that is otherwise valid.
        questions = list(map(methodcaller, ("invalid_rows", "duplicate_rows", "rows_refused_on_trial")))
        while any(map(any_refuses, questions)):
            orphans.reject()
