"""The stages that turn computed results into a version's stores, tables and report."""
