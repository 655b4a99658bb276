"""Reads ELAN documents as a corpus."""
