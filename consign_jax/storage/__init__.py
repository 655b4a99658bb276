"""Reads and writes the files that a run keeps on disk."""
