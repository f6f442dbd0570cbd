"""Who may use each entry of Dagster's GraphQL schema. An entry that is not listed here is refused to everyone.

A rule gets the arguments by their GraphQL names. It raises RefusedError, or changes them, or lets them be.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import dagster as dg

from flow_defs.orchestration.names import PIPELINE_TAG
from flow_defs.server.access import launches
from flow_defs.server.access.hooks import NarrowedRunsFilter, UserContext
from flow_defs.server.access.roles import Role, of_instigator

Arguments = dict[str, Any]
Rule = Callable[[UserContext, Arguments], None]

# One name in a folder: Dagster joins a log key into a path.
LOG_NAME = re.compile(r"\w[\w.\[\]-]*")


def of_log_key(request: UserContext, key: Sequence[str]) -> set[str]:
    is_of_run = len(key) == 3 and key[1] == "compute_logs" and LOG_NAME.fullmatch(key[2])
    return request.of_run(key[0]) if is_of_run else set()


def _anyone(request: UserContext, arguments: Arguments) -> None:
    """Lets everyone ask. What comes back is still sifted, object by object."""


def _admins(request: UserContext, arguments: Arguments) -> None:
    request.rights.require_admin()


def _needs(role: Role, pipelines: Callable[[UserContext, Arguments], set[str]]) -> Rule:
    return lambda request, arguments: request.rights.require(role, pipelines(request, arguments))


def _run(request: UserContext, arguments: Arguments) -> set[str]:
    return request.of_run(arguments["runId"])


def _runs(request: UserContext, arguments: Arguments) -> set[str]:
    return {name for run_id in arguments["runIds"] for name in request.of_run(run_id) or {""}}


def _logs(request: UserContext, arguments: Arguments) -> set[str]:
    return of_log_key(request, arguments["logKey"])


def _instigator(request: UserContext, arguments: Arguments) -> set[str]:
    selector = arguments.get("sensorSelector") or arguments.get("scheduleSelector") or arguments["selectorData"]
    return of_instigator(selector.get("sensorName") or selector.get("scheduleName") or "")


def _instigator_ids(request: UserContext, arguments: Arguments) -> set[str]:
    return {name for given in arguments.values() if given for name in request.of_instigator_id(given) or {""}}


def _wiped(request: UserContext, arguments: Arguments) -> set[str]:
    keys = [dg.AssetKey(asset["assetKey"]["path"]) for asset in arguments["assetPartitionRanges"]]
    return request.rights.policy.of_assets(keys)


def _checked_asset(request: UserContext, arguments: Arguments) -> set[str]:
    return request.rights.policy.of_assets([dg.AssetKey(arguments["assetKey"]["path"])])


def _job(argument: str) -> Rule:
    return _needs(Role.VIEWER, lambda request, arguments: launches.of_selector(request, arguments[argument]))


def _run_list(request: UserContext, arguments: Arguments) -> None:
    if not request.rights.is_admin:
        values = [value for _, values in request.instance.get_run_tags([PIPELINE_TAG]) for value in values]
        seen = [value for value in values if request.rights.holds(Role.VIEWER, value.split(","))]
        arguments["filter"] = NarrowedRunsFilter(arguments.get("filter"), PIPELINE_TAG, seen)


def _launch(request: UserContext, arguments: Arguments) -> None:
    if not any(arguments.values()):
        request.rights.require_admin()
    if arguments.get("executionParams"):
        arguments["executionParams"] = launches.checked_launch(request, arguments["executionParams"])
    if arguments.get("reexecutionParams"):
        arguments["reexecutionParams"] = launches.checked_reexecution(request, arguments["reexecutionParams"])
    if each := arguments.get("executionParamsList"):
        arguments["executionParamsList"] = [launches.checked_launch(request, parameters) for parameters in each]


def _backfill(request: UserContext, arguments: Arguments) -> None:
    """Its runs are made later, out of these rules' sight."""
    request.rights.require_admin()
    parameters = arguments["backfillParams"]
    arguments["backfillParams"] = {**parameters, "tags": launches.signed(request, parameters.get("tags"))}


def _each(rule: Rule, fields: str) -> dict[str, Rule]:
    return dict.fromkeys(fields.split(), rule)


QUERIES: dict[str, Rule] = {
    **_each(
        _anyone,
        """version permissions canBulkTerminate shouldShowNux instance scheduler latestDefsStateInfo
        workspaceOrError workspaceLocationEntryOrError locationStatusesOrError repositoriesOrError repositoryOrError
        pipelineOrError pipelineSnapshotOrError graphOrError runOrError pipelineRunOrError
        runTagKeysOrError runTagsOrError
        scheduleOrError schedulesOrError sensorOrError sensorsOrError instigationStateOrError instigationStatesOrError
        assetsOrError assetRecordsOrError assetOrError assetNodes assetNodeOrError assetsLatestInfo
        assetNodeAdditionalRequiredKeys assetNodeDefinitionCollisions
        partitionSetsOrError partitionBackfillOrError partitionBackfillsOrError""",
    ),
    **_each(_run_list, "runsOrError pipelineRunsOrError runIdsOrError runsFeedOrError runsFeedCountOrError"),
    **_each(_needs(Role.VIEWER, _run), "logsForRun runGroupOrError"),
    **_each(_needs(Role.VIEWER, _logs), "capturedLogs capturedLogsMetadata"),
    **_each(_job("pipeline"), "isPipelineConfigValid executionPlanOrError"),
    "runConfigSchemaOrError": _job("selector"),
    "resourcesOrError": _job("pipelineSelector"),
    **_each(
        _needs(Role.VIEWER, _checked_asset),
        "assetCheckExecutions autoMaterializeAssetEvaluationsOrError",
    ),
    **_each(
        _admins,
        """test topLevelResourceDetailsOrError allTopLevelResourceDetailsOrError utilizedEnvVarsOrError
        partitionSetOrError assetBackfillPreview autoMaterializeTicks autoMaterializeEvaluationsForEvaluationId
        truePartitionsForAutomationConditionEvaluationNode assetConditionEvaluationForPartition
        assetConditionEvaluationRecordsOrError assetConditionEvaluationsForEvaluationId
        appManagedComponentsForLocationOrError componentsForLocationOrError componentTypesForLocationOrError""",
    ),
}

MUTATIONS: dict[str, Rule] = {
    **_each(_anyone, "logTelemetry setNuxSeen"),
    **_each(
        _launch,
        "launchRun launchPipelineExecution launchMultipleRuns launchRunReexecution launchPipelineReexecution",
    ),
    **_each(_needs(Role.EDITOR, _run), "terminateRun terminatePipelineExecution"),
    "terminateRuns": _needs(Role.EDITOR, _runs),
    **_each(
        _needs(Role.EDITOR, _instigator),
        "startSensor resetSensor setSensorCursor sensorDryRun startSchedule resetSchedule scheduleDryRun",
    ),
    **_each(_needs(Role.EDITOR, _instigator_ids), "stopSensor stopRunningSchedule"),
    **_each(_needs(Role.OWNER, _run), "deleteRun deletePipelineRun"),
    "wipeAssets": _needs(Role.OWNER, _wiped),
    "launchPartitionBackfill": _backfill,
    **_each(
        _admins,
        """resumePartitionBackfill reexecutePartitionBackfill cancelPartitionBackfill
        reloadRepositoryLocation reloadWorkspace shutdownRepositoryLocation
        reportRunlessAssetEvents reportAssetCheckEvaluations addDynamicPartition deleteDynamicPartitions
        setAppManagedComponent deleteAppManagedComponent refreshComponentState setAutoMaterializePaused
        setConcurrencyLimit deleteConcurrencyLimit freeConcurrencySlots freeConcurrencySlotsForRun""",
    ),
}

SUBSCRIPTIONS: dict[str, Rule] = {
    "pipelineRunLogs": _needs(Role.VIEWER, _run),
    "capturedLogs": _needs(Role.VIEWER, _logs),
    "locationStateChangeEvents": _anyone,
}


def _own_log_file(request: UserContext, arguments: Arguments) -> None:
    if not LOG_NAME.fullmatch(arguments["fileKey"]):
        request.rights.require_admin()


# Fields further in that need more than the sight of their object.
INNER_FIELDS: dict[str, Rule] = {
    "Run.capturedLogs": _own_log_file,
    **_each(
        _admins,
        """Instance.info Instance.concurrencyLimits Instance.concurrencyLimit DaemonStatus.lastHeartbeatErrors
        Repository.allTopLevelResourceDetails""",
    ),
}

# Fields that tell the UI which buttons to offer, and the role behind each.
BUTTONS: dict[str, Role] = {
    **dict.fromkeys(("hasLaunchExecutionPermission", "hasLaunchReexecutionPermission"), Role.EDITOR),
    **dict.fromkeys(("hasReExecutePermission", "hasTerminatePermission", "hasMaterializePermission"), Role.EDITOR),
    **dict.fromkeys(("hasStartPermission", "hasStopPermission", "hasCursorUpdatePermissions"), Role.EDITOR),
    **dict.fromkeys(("hasDeletePermission", "hasWipePermission"), Role.OWNER),
}
