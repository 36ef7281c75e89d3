"""Planning the missing work of a study, computing it, and building its stores and report."""
