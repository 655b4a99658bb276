"""Turns clips into packed batches. All of this runs on the host."""
