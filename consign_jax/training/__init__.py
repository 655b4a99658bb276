"""The training loop and the recipe of stages."""
