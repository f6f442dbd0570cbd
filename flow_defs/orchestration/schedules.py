"""A pipeline's schedule."""

import calendar

import dagster as dg

from flow_defs.orchestration.names import prefixed
from flow_defs.orchestration.sensors import automatic_run
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project


def schedule_for(project: Project, pipeline: Pipeline, job: dg.JobDefinition) -> dg.ScheduleDefinition | None:
    schedule = pipeline.schedule
    if schedule is None:
        return None

    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if schedule.wakes_early:
            now = context.scheduled_execution_time
            if not schedule.is_due(now.day, calendar.monthrange(now.year, now.month)[1]):
                return dg.SkipReason(f"This schedule runs on day {schedule.on}, or on a shorter month's last day.")
        return automatic_run(project, pipeline, "schedule")

    return dg.ScheduleDefinition(
        prefixed(project, f"{pipeline.name}_schedule"),
        cron_schedule=schedule.as_cron(),
        execution_timezone=schedule.timezone,
        execution_fn=tick,
        job=job,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
