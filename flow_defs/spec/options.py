"""How a pipeline is run, and by whom."""

from pydantic import Field

from flow_defs.spec.model import Model


class Retry(Model):
    """Running a failed run again."""

    attempts: int = Field(0, ge=-1, description="More tries, after 15 s doubling up to 300 s. -1 is for ever.")

    def allows(self, attempt: int) -> bool:
        """`attempt` counts retries from 1."""
        return self.attempts == -1 or attempt <= self.attempts


def backoff_seconds(attempt: int) -> int:
    return min(15 << min(attempt - 1, 5), 300)


class Options(Model):
    """The surroundings of a run."""

    timeout_seconds: float | None = Field(None, gt=0, description="Past this, no later step starts and the run fails.")
    packages: tuple[str, ...] = Field((), description="Pins such as name==1.0, for the pipeline's Python code.")
    image: str | None = Field(None, description="The image for Dagster's Kubernetes and Docker launchers.")


class Access(Model):
    """Who may do what under `flow serve`. Each entry is a user, or group:name."""

    owners: tuple[str, ...] = Field((), description="Also delete history and override the guarded parameters.")
    editors: tuple[str, ...] = Field((), description="Also launch, stop and switch automation.")
    viewers: tuple[str, ...] = Field((), description="See runs, config and logs.")
