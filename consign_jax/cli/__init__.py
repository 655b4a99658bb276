"""Flags and dispatch."""
