"""From clips to packed batches, on the host."""
