"""The columns that travel with a record beside its fields. No field's name may start with two underscores."""

# A split is one file, offset range or request of a load; its index in the load is also its order.
SPLIT = "__split"
# The physical line where a record starts, from 1; for a message, its offset.
LINE = "__line"
# The LINE of a record in an archive's member is its line there, and this many for each member before.
LINES_IN_A_MEMBER = 10**10
# 0 for a record that was read. A step whose rows cannot be traced to its input numbers them here, from 1.
DERIVED = "__derived"
IDENTITY = [SPLIT, LINE, DERIVED]

# The record's row in the batch that it was read from.
INDEX = "__index"
# In their place once the batch is gone.
ORIGINAL = "__original"
READING = "__reading"
# In front of a field's name: true where inline mode made it null.
BAD = "__bad:"

# Columns of staged rows, beside the identity.
ITEM = "__item"
TIME = "__time"
# True for a record that deletes its key: a tombstone, one that `delete_when` picks, or a row that its table has lost.
TOMBSTONE = "__tombstone"
# The record's `effective`; and, before a number, the `order_by` values of the parent that an exploded row came with.
EFFECTIVE = "__effective"
PARENT_AGE = "__parent_age"
# A change event's place in its database's log. It orders what has the same `effective`, as a parent's age does.
LOG_POSITION = PARENT_AGE
# When a change event's source committed it, or a snapshot read it; and a digest by which a repeat is known.
COMMITTED = "__committed"
EVENT_DIGEST = "__event_digest"
# The position of the record's split, or of the row that it was read from; and that of its delivery.
POSITION = "__position"
DELIVERY = "__delivery"
# In front of a field's or column's name: true where no value is known, so an upsert leaves the stored one.
ABSENT = "__absent:"
# The same in a change event that has a placeholder, where there must be an earlier value.
UNAVAILABLE = "__unavailable:"
# Of a Change's row with such marks: true if nothing of its key's stored row carries over. Null if that cannot
# be told: then the row's values hold, and a null may be an explicit one.
RESTARTS = "__restarts"
# One of the rows that an output makes of a record.
ROW_IDENTITY = (*IDENTITY, ITEM)
