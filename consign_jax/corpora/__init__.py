"""Reads corpora of many formats as lists of clips."""
