"""Metrics and drift, added up over worker processes. docs/monitoring.md lists the series."""
