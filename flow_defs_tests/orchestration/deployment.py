"""A project's definitions, driven as Dagster's daemon and UI drive them."""

import time
from types import SimpleNamespace
from unittest import mock

import dagster as dg
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin

from flow_defs import load_definitions
from flow_defs.orchestration import retries

ID = {"id": "int"}
PIPELINE = dg.AssetKey(["pipelines", "p"])


class Deployment:
    def __init__(self, box, instance):
        self.box, self.instance, self.cursors = box, instance, {}
        self.location = None

    @property
    def defs(self):
        return load_definitions(self.box.root, sets_executor=True)

    def tick(self, name):
        defs = self.defs
        context = dg.build_sensor_context(self.instance, self.cursors.get(name), definitions=defs)
        context._code_location_origin = self.location and RegisteredCodeLocationOrigin(self.location)
        result = defs.resolve_sensor_def(name).evaluate_tick(context)
        self.cursors[name] = result.cursor
        return result

    def launch(self, request=None, job=None, **sections):
        config = request.run_config if request else {"ops": {"p": {"config": sections}}}
        job = job or self.defs.resolve_job_def((request and request.job_name) or "p")
        return job.execute_in_process(config, self.instance, raise_on_error=False, tags=request and request.tags)

    def retries_due_after(self, seconds):
        later = SimpleNamespace(time=lambda: time.time() + seconds, monotonic=time.monotonic)
        with mock.patch.object(retries, "time", later):
            return self.tick("flow_upkeep").run_requests

    @property
    def asset_job(self):
        return self.defs.resolve_implicit_global_asset_job_def().get_subset(asset_selection={PIPELINE})

    def materialize(self, **sections):
        return self.launch(job=self.asset_job, **sections)

    def create_run(self, job, location=None, **options):
        """A run that has not reached its first step."""
        origin = None
        if location:
            repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(location), "__repository__")
            origin = RemoteJobOrigin(repository, job.name)
        return self.instance.create_run_for_job(
            job, remote_job_origin=origin, asset_selection=job.asset_selection, **options
        )

    def status(self, run):
        return self.instance.get_run_by_id(run.run_id).status.value
