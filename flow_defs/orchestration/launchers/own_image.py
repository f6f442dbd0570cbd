"""What the two launchers share."""

import time

import dagster as dg
from dagster._core.launcher import LaunchRunContext, ResumeRunContext, RunLauncher, WorkerStatus

from flow_defs.orchestration.images import IMAGE_TAG, planned_tags, release

# A slower start, as when the image is first pulled, is left to Dagster's run monitoring.
_WATCH_SECONDS = 60
_ENDED = (WorkerStatus.FAILED, WorkerStatus.SUCCESS)


class OwnImageLauncher(RunLauncher):
    """Goes before one of Dagster's launchers among a class's bases. Both take the image from the run's origin."""

    def launch_run(self, context: LaunchRunContext) -> None:
        run = context.dagster_run
        image = self._image_of(run)
        try:
            super().launch_run(context._replace(dagster_run=_in_image(run, image)))  # type: ignore[safe-super]
        except Exception:
            if image:
                self._instance.report_engine_event(_explanation(image), run)
            raise
        if image:
            self._watch_start(run.run_id, image)

    def resume_run(self, context: ResumeRunContext) -> None:
        run = context.dagster_run
        super().resume_run(context._replace(dagster_run=_in_image(run, self._image_of(run))))

    def _image_of(self, run: dg.DagsterRun) -> str | None:
        images = {tags.get(IMAGE_TAG) for tags in planned_tags(self._instance, run)}
        if len(images) > 1:
            raise dg.DagsterInvariantViolationError(
                "One run has one image, and these assets differ in options.image. Materialize them separately."
            )
        return next(iter(images), None)

    def _watch_start(self, run_id: str, image: str) -> None:
        """An image without Flow Defs cannot say so itself, and one without Dagster cannot even end its run."""
        deadline = time.monotonic() + _WATCH_SECONDS
        has_ended = False
        while (run := self._instance.get_run_by_id(run_id)) and time.monotonic() < deadline:
            if run.status == dg.DagsterRunStatus.STARTING and has_ended:
                self._instance.report_run_failed(run, _explanation(image))
                return
            if run.status != dg.DagsterRunStatus.STARTING:
                if run.is_failure and not self._instance.get_run_stats(run_id).start_time:
                    self._instance.report_engine_event(_explanation(image), run)
                return
            # The run is read again after this, since a quick worker may have finished it meanwhile.
            has_ended = self.check_run_worker_health(run).status in _ENDED
            time.sleep(0 if has_ended else 1)


def _in_image(run: dg.DagsterRun, image: str | None) -> dg.DagsterRun:
    origin = run.job_code_origin
    if image is None or origin is None:
        return run
    repository = origin.repository_origin._replace(container_image=image)
    return run._replace(job_code_origin=origin._replace(repository_origin=repository))


def _explanation(image: str) -> str:
    return (
        f"The image {image} could not start this run. It needs Flow Defs {release()}, "
        "with `dagster` on its PATH and the project at FLOW_PROJECT. Nothing was loaded."
    )
