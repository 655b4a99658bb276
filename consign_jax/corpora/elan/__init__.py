"""ELAN documents as a corpus."""
