"""The daemon's daily upkeep."""

import dagster as dg

from flow_defs.orchestration import chores
from flow_defs.orchestration.names import TRIGGER_TAG
from flow_defs_tests.orchestration.deployment import ID
from flow_defs_tests.topics import Topics


def test_old_successful_runs_of_an_event_sensor_go_but_for_the_last(box, deployed, kafka, monkeypatch):
    bus = Topics(box, kafka)
    box.pipeline("p", ID, "t", source={"system": "bus", "topics": [bus.new()]})

    def run(message, tags):
        bus.send(bus.last, [message])
        return deployed.launch(dg.RunRequest(tags=tags)).run_id

    by_sensor = {TRIGGER_TAG: "sensor"}
    old, by_hand, last = run({"id": 1}, by_sensor), run({"id": 2}, {}), run({"id": 3}, by_sensor)
    failed = run({"id": "x"}, by_sensor)
    assert deployed.tick("flow_upkeep").run_requests == []
    box.configure(upkeep={"run_days": 0})
    monkeypatch.setattr(chores, "_LEAST_SECONDS_BETWEEN_UPKEEP", 0)
    [request] = deployed.tick("flow_upkeep").run_requests
    chore = deployed.launch(request)
    assert chore.success and set(deployed.instance.get_run_ids()) == {by_hand, last, failed, chore.run_id}
    assert not [path for path in box.listing(".flow") if old in path]
    assert box.column("t", "id") == [1, 2, 3]
