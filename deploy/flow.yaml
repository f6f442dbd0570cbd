# The settings that go with compose.yaml. Put them in your project's flow.yaml, above its systems and targets.
state: ${FLOW_LEDGER_URL}
warehouse: s3://${FLOW_BUCKET}/warehouse
error_store: s3://${FLOW_BUCKET}/errors
staging: s3://${FLOW_BUCKET}/staging
s3:
  endpoint_url: ${AWS_ENDPOINT_URL:-}
execution:
  executor: celery
  config:
    broker: ${CELERY_BROKER_URL}
    backend: ${CELERY_RESULT_BACKEND}
admins: [ops@example.com]

# Workers share no folder, so files arrive in a bucket too.
systems:
  emr:
    type: files
    url: s3://${FLOW_BUCKET}/inbox
    endpoint_url: ${AWS_ENDPOINT_URL:-}
