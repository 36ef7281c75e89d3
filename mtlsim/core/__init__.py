"""General utilities that know nothing about multi-task learning."""
