"""Change events, after their format: the columns of `TextBatch.changes`, and the operations that stand apart."""

OPERATION = "operation"
OPERATIONS_WITH_A_ROW = ("c", "r", "u")
DELETE, TRUNCATE = "d", "t"
# In a file of messages, the one without a value that follows a delete. It says nothing more.
TOMBSTONE_OPERATION = "tombstone"
# The code and message of a bad record.
NO_EARLIER_VALUE = (
    "unavailable_value",
    "The event has a placeholder for a large value that did not change, and no earlier value can take its place. "
    "Give the source table REPLICA IDENTITY FULL.",
)
