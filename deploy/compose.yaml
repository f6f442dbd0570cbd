# flow serve behind oauth2-proxy, with PostgreSQL, Celery and your S3 bucket. Copy env.example to .env first.
name: flow

x-flow: &flow
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    additional_contexts:
      project: ${FLOW_PROJECT_DIR:?}
  restart: unless-stopped
  init: true
  volumes:
    # Mounted, so that `flow share` on this machine needs no new image.
    - ${FLOW_PROJECT_DIR:?}/pipelines:/project/pipelines:ro
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-environment: &environment
  DAGSTER_POSTGRES_URL: postgresql+psycopg2://flow:${POSTGRES_PASSWORD:?}@postgres/dagster
  FLOW_LEDGER_URL: postgresql://flow:${POSTGRES_PASSWORD:?}@postgres/ledger
  CELERY_BROKER_URL: redis://:${REDIS_PASSWORD:?}@redis/0
  CELERY_RESULT_BACKEND: redis://:${REDIS_PASSWORD:?}@redis/1
  FLOW_BUCKET: ${FLOW_BUCKET:?}
  # Passed on if they are set.
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:

services:
  flow:
    <<: *flow
    command: [flow, serve]
    environment:
      <<: *environment
      FLOW_PROXY_SECRET: ${FLOW_PROXY_SECRET:?}
    # The proxy's port. The UI itself listens on loopback, which it shares with the proxy alone.
    ports: ["127.0.0.1:4180:4180"]
    stop_grace_period: 1m

  proxy:
    image: ${OAUTH2_PROXY_IMAGE:?}
    restart: unless-stopped
    network_mode: service:flow
    depends_on:
      flow: {condition: service_started, restart: true}
    environment:
      OAUTH2_PROXY_HTTP_ADDRESS: 0.0.0.0:4180
      OAUTH2_PROXY_UPSTREAMS: http://127.0.0.1:3000
      OAUTH2_PROXY_BASIC_AUTH_PASSWORD: ${FLOW_PROXY_SECRET:?}
      OAUTH2_PROXY_PROVIDER: oidc
      OAUTH2_PROXY_OIDC_ISSUER_URL: ${OIDC_ISSUER_URL:?}
      OAUTH2_PROXY_CLIENT_ID: ${OIDC_CLIENT_ID:?}
      OAUTH2_PROXY_CLIENT_SECRET: ${OIDC_CLIENT_SECRET:?}
      OAUTH2_PROXY_SCOPE: ${OIDC_SCOPE:-openid email profile}
      OAUTH2_PROXY_EMAIL_DOMAINS: ${EMAIL_DOMAIN:?}
      OAUTH2_PROXY_REDIRECT_URL: ${PUBLIC_URL:?}/oauth2/callback
      OAUTH2_PROXY_COOKIE_SECRET: ${COOKIE_SECRET:?}
      OAUTH2_PROXY_COOKIE_SAMESITE: lax

  worker:
    <<: *flow
    command: [celery, --app, dagster_celery.app, worker, --queues, dagster, --concurrency, "2"]
    environment: *environment

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: flow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      POSTGRES_DB: dagster
    configs:
      - {source: ledger, target: /docker-entrypoint-initdb.d/ledger.sql}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, flow, --dbname, ledger]
      interval: 5s
      retries: 12

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

configs:
  ledger:
    content: CREATE DATABASE ledger;

volumes:
  postgres:
