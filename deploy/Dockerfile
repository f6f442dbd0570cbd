# One image for the UI, the daemon, Celery workers and run containers. From the checkout:
#   docker build -f deploy/Dockerfile --build-context project=PATH/TO/PROJECT -t example/flow:1 .
FROM python:3.11-slim

ARG EXTRAS=celery,kafka,k8s,docker
COPY pyproject.toml requirements.txt README.md /source/
COPY flow_defs /source/flow_defs
RUN pip install --no-cache-dir --constraint /source/requirements.txt "/source[${EXTRAS}]" && rm -r /source

ENV FLOW_PROJECT=/project DAGSTER_HOME=/dagster
COPY deploy/dagster.yaml /dagster/

# Only definitions and code: a project's folder may also hold records and a .env file.
RUN --mount=type=bind,from=project,target=/given \
    mkdir -p /project/.flow && cd /given && \
    find . -name '.?*' -prune -o -type f \( -path ./flow.yaml -o -path './pipelines/*' -o -name '*.py' \) \
        -exec cp --parents -t /project {} + && \
    chmod -R a+rX /project && \
    useradd --create-home --uid 1000 flow && chown flow /dagster /project/.flow

USER 1000
WORKDIR /project
CMD ["flow", "serve"]
