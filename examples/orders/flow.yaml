# Orders from two Kafka topics, and from HTTP requests. `python try_it.py` runs it with no broker installed.
environment: development

systems:
  bus: {type: kafka, bootstrap_servers: "${KAFKA:-127.0.0.1:9092}"}

targets:
  orders:
    kind: entity
    key: [id]
    columns: {id: string, status: string, total: "decimal(12,2)"}
