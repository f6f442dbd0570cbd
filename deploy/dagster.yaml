# Dagster's instance, shared by the UI, the daemon and every worker.
storage:
  postgres:
    # It must start with postgresql+psycopg2://
    postgres_url: {env: DAGSTER_POSTGRES_URL}

compute_logs:
  module: dagster_aws.s3.compute_log_manager
  class: S3ComputeLogManager
  config:
    bucket: {env: FLOW_BUCKET}
    prefix: logs

concurrency:
  runs:
    max_concurrent_runs: 8

run_monitoring:
  enabled: true
  start_timeout_seconds: 300

# A tick every few seconds adds up.
retention:
  sensor:
    purge_after_days: {skipped: 2, failure: 30, success: -1}

# For `options.image`, give each run a pod or a container: see docs/deployment.md.
# run_launcher:
#   module: flow_defs.orchestration.launchers.k8s
#   class: K8sRunLauncher
#   config: ...

telemetry:
  enabled: false
nux:
  enabled: false
