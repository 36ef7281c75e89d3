"""Statistics over seeds: from a results Dataset to a summary Dataset."""

lazy from mtlsim.summary.aggregation import summarise
lazy from mtlsim.summary.reductions import reduce_tasks
lazy from mtlsim.summary.tables import tidy

__all__ = ["reduce_tasks", "summarise", "tidy"]
