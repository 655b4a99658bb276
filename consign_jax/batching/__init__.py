"""Turns clips into packed batches on the host: the cache, the plan and the loader."""
