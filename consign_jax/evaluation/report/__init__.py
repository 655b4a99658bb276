"""Builds a run's self-contained report.html."""
