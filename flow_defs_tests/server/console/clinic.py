"""A project with something on every page, and its console in this process, with runs that start at once."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from flow_defs import load_definitions
from flow_defs.orchestration.instance import open_instance
from flow_defs.server.access.roles import Identity, PolicyFiles
from flow_defs.server.console.admission import admit_identified
from flow_defs.server.console.app import create_console
from flow_defs.spec.project import read_project
from flow_defs_tests.servers.processes import free_port, wait_until

# In a bad record, in a sensitive field of it, and in a row of the table.
BAD_VALUE, SENSITIVE_VALUE, GOOD_VALUE = "marked-amount", "marked-ssn", "marked-name"
ACCESS = {
    "owners": ["owner"],
    "editors": ["editor", "steward"],
    "viewers": ["viewer", "analyst"],
    "data": ["steward", "analyst", "nobody"],
}
COLUMNS = {"id": "int", "name": "string", "ssn": "string", "amount": "decimal(10,2)"}
TODAY = datetime.now(UTC).date()
FIRST, SECOND = (f"claims/{TODAY - timedelta(days):%Y-%m-%d}.csv" for days in (3, 2))
HEADER = "id,name,ssn,amount\n"


def define(box, **more):
    box.configure(admins=["admin"]).target("claims_table", COLUMNS, ["id"])
    schema = COLUMNS | {"ssn": {"type": "string", "sensitive": True}}
    usual = {"access": ACCESS, "tags": ["billing"], "runtime": {"errors": {"mode": "forgiving"}}}
    expect = {"cron": "0 0 * * *", "date": "day"}
    box.pipeline("claims", schema, "claims_table", "claims/{day:%Y-%m-%d}.csv", expect=expect, **usual | more)
    return box


def fill(box):
    box.put(FIRST, f"{HEADER}1,{GOOD_VALUE},{SENSITIVE_VALUE},10.50\n2,Bo,{SENSITIVE_VALUE},{BAD_VALUE}\nx,Cy,3,3\n")
    box.load("claims")
    return box


class InlineLauncher:
    def __init__(self, box, instance):
        self.box, self.instance = box, instance

    def launch(self, project, pipeline, config, tags):
        job = load_definitions(self.box.root).resolve_job_def(pipeline)
        return job.execute_in_process(config, self.instance, raise_on_error=False, tags=tags).run_id

    def has_ended(self, run_id):
        return True


@contextmanager
def hosting(app):
    server = uvicorn.Server(uvicorn.Config(Starlette(routes=[Mount("/flow", app)]), port=free_port(), log_config=None))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_until(lambda: server.started, "the console")
        yield f"http://127.0.0.1:{server.config.port}/flow"
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def console_of(box):
    """The header X-User says who asks."""

    def identify(request):
        return Identity(request.headers["X-User"]) if "X-User" in request.headers else None

    with open_instance(read_project(box.root)) as instance:
        app = create_console(PolicyFiles(box.root), admit_identified(identify), InlineLauncher(box, instance), "")
        with hosting(app) as url:
            yield url
