"""The networks and their layers, as Flax Linen modules."""
