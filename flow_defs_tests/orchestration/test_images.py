"""The pods and containers that Dagster asks for, as stand-ins for the Kubernetes and Docker clients see them."""

from types import SimpleNamespace
from unittest import mock

import dagster as dg
import pytest
from dagster._core.execution.api import create_execution_plan
from dagster._core.execution.context.system import PlanData, PlanOrchestrationContext
from dagster._core.execution.context_creation_job import create_context_free_log_manager
from dagster._core.execution.retries import RetryMode
from dagster._core.executor.step_delegating import StepHandlerContext
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster._core.test_utils import instance_for_test
from dagster._grpc.types import ExecuteStepArgs

from flow_defs.orchestration import images
from flow_defs.problems import UsageError

OWN, USUAL = "example/flow:1.4", "example/usual:1"
LAUNCHERS = {
    "k8s": (
        "K8sRunLauncher",
        {"job_image": USUAL, "service_account_name": "flow", "instance_config_map": "flow", "dagster_home": "/dagster"},
    ),
    "docker": ("DockerRunLauncher", {"image": USUAL}),
}


def job_in(root, name, assets):
    from flow_defs import load_definitions

    job = load_definitions(root, sets_executor=True).get_repository_def().get_job(name)
    return job.get_subset(asset_selection={dg.AssetKey(["pipelines", one]) for one in assets}) if assets else job


class Cluster:
    """An instance with one of the launchers. Its workers begin their run, unless they are `broken`."""

    def __init__(self, kind, box, instance, client):
        self.kind, self.box, self.instance, self.client = kind, box, instance, client
        self.broken = False
        client.create_namespaced_job.side_effect = client.containers.create.return_value.start.side_effect = self.start
        client.containers.create.return_value.id = "container"
        client.containers.get.return_value = SimpleNamespace(status="exited", attrs={})
        client.read_namespaced_job_status.return_value.status = SimpleNamespace(active=0, failed=1, succeeded=0)

    def start(self, **_):
        if not self.broken:
            self.instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", self.run.job_name), self.run.run_id)

    def create(self, name, *assets):
        self.recipe = dg.build_reconstructable_job(__name__, "job_in", (str(self.box.root), name, assets))
        self.job = job_in(str(self.box.root), name, assets)
        self.plan = create_execution_plan(self.job)
        origin = RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("flow_defs"), "repository"), name)
        self.run = self.instance.create_run_for_job(
            self.job, self.plan, remote_job_origin=origin, job_code_origin=self.recipe.get_python_origin()
        )
        return self.run

    def launch(self, name, *assets):
        self.instance.launch_run(self.create(name, *assets).run_id, None)
        return self.instance.get_run_by_id(self.run.run_id)

    def launch_first_step(self):
        definition = self.job.executor_def
        config = definition.apply_config_mapping({"config": {}}).value["config"]
        executor = definition.executor_creation_fn(
            dg.InitExecutorContext(self.recipe, definition, config, self.instance)
        )
        data = PlanData(self.recipe, self.run, self.instance, self.plan, False, RetryMode.DISABLED)
        context = PlanOrchestrationContext(
            data, create_context_free_log_manager(self.instance, self.run), executor, None
        )
        step = self.plan.get_steps_to_execute_in_topo_order()[0]
        arguments = ExecuteStepArgs(self.run.job_code_origin, self.run.run_id, [step.key], self.instance.get_ref())
        list(
            executor._step_handler.launch_step(StepHandlerContext(self.instance, context, [step], arguments, self.run))
        )

    def images(self):
        if self.kind == "k8s":
            pods = [call.kwargs["body"].spec.template.spec for call in self.client.create_namespaced_job.call_args_list]
            return [pod.containers[0].image for pod in pods]
        return [call.kwargs.get("image") or call.args[0] for call in self.client.containers.create.call_args_list]

    def said(self):
        return "\n".join(entry.message for entry in self.instance.all_logs(self.run.run_id))


@pytest.fixture(params=LAUNCHERS)
def cluster(request, box):
    # Only compiled: nothing connects to these.
    places = {name: f"s3://bucket/{name}" for name in ("warehouse", "error_store", "staging")}
    box.configure(execution=request.param, state="postgresql://127.0.0.1/ledger", **places).target("t", {"id": "int"})
    box.pipeline("own", {"id": "int"}, "t", options={"image": OWN})
    box.pipeline("usual", {"id": "int"}, "t")
    name, config = LAUNCHERS[request.param]
    launcher = {"module": f"flow_defs.orchestration.launchers.{request.param}", "class": name, "config": config}
    client = mock.MagicMock()
    with (
        mock.patch("docker.client.from_env", return_value=client),
        mock.patch("kubernetes.client.BatchV1Api", return_value=client),
        mock.patch("kubernetes.config.load_incluster_config"),
        instance_for_test({"run_launcher": launcher}) as instance,
    ):
        yield Cluster(request.param, box, instance, client)


@pytest.mark.parametrize(
    ("launched", "image"), [(["own"], OWN), (["__ASSET_JOB", "own"], OWN), (["__ASSET_JOB", "usual"], USUAL)]
)
def test_a_run_and_its_steps_use_the_pipelines_image(cluster, launched, image):
    assert cluster.launch(*launched).status == dg.DagsterRunStatus.STARTED
    cluster.launch_first_step()
    assert cluster.images() == [image, image]


def test_one_run_cannot_have_two_images(cluster):
    with pytest.raises(dg.DagsterInvariantViolationError, match="Materialize them separately"):
        cluster.launch("__ASSET_JOB", "own", "usual")
    assert cluster.images() == []


def test_an_image_that_cannot_begin_the_run_fails_it_at_once(cluster):
    cluster.broken = True
    assert cluster.launch("own").is_failure
    assert f"The image {OWN} could not start this run. It needs Flow Defs {images.release()}" in cluster.said()


def test_an_image_with_another_release_refuses_to_load(cluster):
    run = cluster.create("__ASSET_JOB", "own")
    images.require_compatible_image(cluster.instance, run)
    with (
        mock.patch.object(images, "release", return_value="9.9"),
        pytest.raises(UsageError, match=r"has Flow Defs 9\.9"),
    ):
        images.require_compatible_image(cluster.instance, run)
