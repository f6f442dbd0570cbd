"""The ledger as one object: a repository for each kind of record."""

from contextlib import AbstractContextManager
from pathlib import Path

from flow_defs.ledger.archives import Archives
from flow_defs.ledger.copies import LedgerCopies
from flow_defs.ledger.database import Database
from flow_defs.ledger.deliveries import Deliveries
from flow_defs.ledger.errors import ErrorIndex
from flow_defs.ledger.files import FileList
from flow_defs.ledger.inputs import Inputs
from flow_defs.ledger.loads import Loads
from flow_defs.ledger.marks import Marks
from flow_defs.ledger.notifications import Notifications
from flow_defs.ledger.outbox import Outbox
from flow_defs.ledger.pipelines import Pipelines
from flow_defs.ledger.receipts import Receipts
from flow_defs.ledger.records import Checkpoint, LoadId
from flow_defs.ledger.runs import Runs
from flow_defs.ledger.staging import StagingReports
from flow_defs.ledger.write_log import WriteLogIndex


class Ledger:
    def __init__(self, location: Path | str, lease_seconds: float) -> None:
        self._database = database = Database(location)
        self.runs = Runs(database, lease_seconds)
        self.pipelines = Pipelines(database)
        self.files = FileList(database)
        self.loads = Loads(database, self.pipelines, self.files)
        self.staging = StagingReports(database, self.loads)
        self.marks = Marks(database)
        self.deliveries = Deliveries(database)
        self.archives = Archives(database)
        self.inputs = Inputs(database)
        self.errors = ErrorIndex(database)
        self.outbox = Outbox(database)
        self.write_log = WriteLogIndex(database)
        self.notifications = Notifications(database)
        self.receipts = Receipts(database)
        self.copies = LedgerCopies(database)

    def transaction(self) -> AbstractContextManager[None]:
        """All that this thread does through the repositories inside the block happens at once, or not at all."""
        return self._database.transaction()

    def fenced(self, load: LoadId) -> AbstractContextManager[None]:
        """A transaction that raises FencedError unless this load still holds the lease and is undecided."""
        return self.loads.fenced(load)

    def save_checkpoint(self, holder: LoadId, checkpoint: Checkpoint) -> None:
        """For a move that no commit carries. Raises FencedError unless `holder` still has the lease."""
        with self.fenced(holder):
            self.pipelines.set_checkpoint(holder.pipeline, checkpoint)

    def bring_up_to_date(self) -> None:
        """It may have been emptied, or restored from a backup, since it was opened."""
        self._database.bring_up_to_date()

    def close(self) -> None:
        self._database.close()
