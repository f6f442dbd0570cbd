"""The parameters of `flow maintain` and of its job."""

JOB_NAME = "flow_maintain"
DEFAULT_RETENTION_HOURS = 168
RETENTION_HELP = "Replaced files stay this long, for readers of older versions."
