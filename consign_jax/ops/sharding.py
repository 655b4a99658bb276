"""What a traced operation needs to know about the way in which devices share its rows."""

import jax
from jax.sharding import PartitionSpec
from jaxtyping import Array

# The names of the two axes of the device mesh.
ROWS, TIME = "rows", "time"


def stretches_of_a_row() -> int:
    """Returns how many devices share each row in the program that is being traced."""
    return jax.sharding.get_abstract_mesh().shape.get(TIME, 1)


def whole_rows(x: Array) -> Array:
    """Gathers the stretches of each row, so that its devices all hold the whole row. Call it where a backbone ends.

    Attention and scans read all of a row. A row is small by then, so it is gathered once for all of them.
    """
    if stretches_of_a_row() == 1:
        return x
    return jax.lax.with_sharding_constraint(x, PartitionSpec(ROWS))


def split_in_time(x: Array) -> Array:
    """Undoes `whole_rows`, so that each device keeps its own stretch of a row. Call it where a backbone begins."""
    if stretches_of_a_row() == 1:
        return x
    return jax.lax.with_sharding_constraint(x, PartitionSpec(ROWS, TIME))
