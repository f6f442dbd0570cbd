"""Runs Debezium's engine on a PostgreSQL table, and writes its messages until one has the word THE END.

python debezium_engine.py PORT DATABASE FILE
"""

import os
import sys

from pydbzengine import BasePythonChangeHandler, DebeziumJsonEngine

port, database, file = sys.argv[1:]


class Writer(BasePythonChangeHandler):
    def handleJsonBatch(self, records):
        with open(file, "a") as out:  # noqa: PTH123
            for record in records:
                out.write(f'{{"key":{record.key() or "null"},"value":{record.value() or "null"}}}\n')
        if any("THE END" in str(record.value()) for record in records):
            os._exit(0)


properties = {
    "name": "capture",
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
    "plugin.name": "pgoutput",
    "topic.prefix": "shop",
    "skipped.operations": "none",
    "database.hostname": "127.0.0.1",
    "database.port": port,
    "database.user": "flow",
    "database.password": "unused",
    "database.dbname": database,
}
DebeziumJsonEngine(properties=properties, handler=Writer()).run()
