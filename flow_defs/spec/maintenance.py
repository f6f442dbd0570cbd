"""How long things are kept, and the parameters of `flow maintain` and of its job."""

from pydantic import Field

from flow_defs.spec.model import Model

JOB_NAME = "flow_maintain"
RETENTION_HELP = "Replaced files stay this long, for readers of older versions. Default: upkeep.replaced_files_days."
DAY_SECONDS = 86_400
_MOST_DAYS = 36_500


class Upkeep(Model):
    """How long what is no longer in use is kept. Loads and the daemon remove it after that."""

    replaced_files_days: float = Field(
        7, ge=0, le=_MOST_DAYS, description="A table's replaced files, for readers of older versions and for restores."
    )
    log_days: float = Field(
        30, ge=0, le=_MOST_DAYS, description="The entries of Delta logs, and the ledger's record of single runs."
    )
    run_days: float = Field(
        30, ge=0, le=_MOST_DAYS, description="In Dagster's history under .flow/, successful runs of event sensors."
    )
    closed_errors_days: float | None = Field(
        None,
        ge=0,
        le=_MOST_DAYS,
        description="Replayed and dismissed error records, skipped lines and the text of exceptions. Unset: for ever.",
    )

    @property
    def seconds_between_sweeps(self) -> float:
        periods = (self.replaced_files_days, self.log_days, self.run_days, self.closed_errors_days)
        return min(1, *(days / 4 for days in periods if days is not None)) * DAY_SECONDS
