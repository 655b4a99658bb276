"""Turns log-probabilities into label sequences."""
