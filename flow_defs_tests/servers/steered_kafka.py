"""librdkafka's mock cluster in this process, steered through its C interface, which the Python client leaves out."""

import ctypes
from pathlib import Path

import confluent_kafka
import pytest

LIST_OFFSETS, OFFSET_COMMIT, FIND_COORDINATOR = 2, 8, 10
_POINTERS = ("new", "conf_new", "mock_cluster_new", "mock_get_requests")


class SteeredCluster:
    def __init__(self):
        package = Path(confluent_kafka.__file__).parent
        files = [*package.parent.glob("confluent_kafka.libs/librdkafka*"), *package.glob(".dylibs/librdkafka*")]
        self._library = ctypes.CDLL(str(files[0])) if files else None
        if not hasattr(self._library, "rd_kafka_mock_topic_delete"):
            pytest.skip("this build of librdkafka cannot delete a mock topic")
        for name in _POINTERS:
            getattr(self._library, f"rd_kafka_{name}").restype = ctypes.c_void_p
        self._library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        self._library.rd_kafka_mock_request_api_key.restype = ctypes.c_int16
        config = ctypes.c_void_p(self._library.rd_kafka_conf_new())
        self._library.rd_kafka_conf_set(config, b"log_level", b"0", None, ctypes.c_size_t(0))
        self._owner = ctypes.c_void_p(self._library.rd_kafka_new(0, config, None, ctypes.c_size_t(0)))
        self._cluster = ctypes.c_void_p(self._library.rd_kafka_mock_cluster_new(self._owner, 1))
        self.address = self._call("cluster_bootstraps").decode()
        self._call("start_request_tracking")

    def close(self):
        self._call("cluster_destroy")
        self._library.rd_kafka_destroy(self._owner)

    def name_a_controller(self):
        """Only then does the client ask for topic ids."""
        self._call("set_controller_id", 1)

    def make_anew(self, topic, partitions=4):
        assert self._call("topic_delete", topic.encode()) == 0
        assert self._call("topic_create", topic.encode(), partitions, 1) == 0

    def elect_leader(self, topic, partition=0):
        assert self._call("partition_set_leader", topic.encode(), partition, 1) == 0

    def refuse(self, request, code):
        self._call("push_request_errors_array", request, ctypes.c_size_t(1000), (ctypes.c_int * 1000)(*[code] * 1000))

    def requests(self, kind):
        count = ctypes.c_size_t()
        found = ctypes.cast(self._call("get_requests", ctypes.byref(count)), ctypes.POINTER(ctypes.c_void_p))
        kinds = [self._library.rd_kafka_mock_request_api_key(ctypes.c_void_p(found[n])) for n in range(count.value)]
        return kinds.count(kind)

    def _call(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)
