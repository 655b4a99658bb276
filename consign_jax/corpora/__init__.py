"""Corpora as lists of clips."""
