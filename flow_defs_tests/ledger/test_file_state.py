"""Whatever happens to a file, its state tells the truth about it."""

from hypothesis import given
from hypothesis import strategies as st

from flow_defs.ledger.file_state import STATUS_OF, FileEvent, FileRecord, FileState, next_state
from flow_defs.spec.runtime import FILE_STATUSES

OF_RUNS = [event for event in FileEvent if event != FileEvent.VANISH]


def file_in(state):
    return FileRecord(pipeline="p", path="a.csv", size=1, modified=0, version="1", changed_at=0, state=state)


def test_every_state_shows_as_a_status_of_the_manual():
    assert STATUS_OF.keys() == set(FileState) and set(STATUS_OF.values()) == set(FILE_STATUSES)


@given(st.sampled_from(FileState), st.lists(st.sampled_from(OF_RUNS)))
def test_no_run_that_does_not_commit_changes_what_is_loaded_or_gone(state, events):
    file = first = file_in(state)
    for event in events:
        file = file_in(next_state(file.state, event))
        assert (file.is_loaded, file.is_gone) == (first.is_loaded, first.is_gone)
    assert STATUS_OF[next_state(file.state, FileEvent.RELEASE)] != "processing"


@given(st.sampled_from(FileState))
def test_new_bytes_are_pending_and_a_new_delivery_only_if_the_name_was_gone(state):
    before = file_in(state)
    after = before.changed(None, None)
    assert (after.status, after.is_loaded, after.redelivered) == ("pending", False, before.is_gone)
    # A reset outlasts them, and holds again for the bytes that were loaded.
    assert after.changed("digest", None).status == ("pending" if before.is_reset else "processed")
