"""Whatever happens to a file, its state tells the truth about it."""

from hypothesis import given
from hypothesis import strategies as st

from flow_defs.ledger.file_state import STATUS_OF, FileRecord, FileState
from flow_defs.spec.runtime import FILE_STATUSES

# What only concerns runs leaves the tables as they are.
OF_RUNS = {
    "claim": FileRecord.claimed,
    "release": FileRecord.released,
    "fail": lambda file: file.failed("why", ["parent"]),
    "retry": FileRecord.retried,
    "reset": FileRecord.reset,
}


def file_in(state):
    return FileRecord(pipeline="p", path="a.csv", size=1, modified=0, version="1", changed_at=0, state=state)


def test_every_state_shows_as_a_status_of_the_manual():
    assert STATUS_OF.keys() == set(FileState) and set(STATUS_OF.values()) == set(FILE_STATUSES)


@given(st.sampled_from(FileState), st.lists(st.sampled_from(list(OF_RUNS))))
def test_no_run_that_does_not_commit_changes_what_is_loaded_or_gone(state, events):
    file = first = file_in(state)
    for event in events:
        file = OF_RUNS[event](file)
        assert (file.is_loaded, file.is_gone) == (first.is_loaded, first.is_gone)
    assert file.released().status != "processing"


@given(st.sampled_from(FileState))
def test_new_bytes_are_pending_and_a_new_delivery_only_if_the_name_was_gone(state):
    before = file_in(state)
    after = before.changed(None, None)
    assert (after.state, after.redelivered) == (FileState.PENDING, before.is_gone)
