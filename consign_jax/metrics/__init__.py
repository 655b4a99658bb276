"""The scores for recognition and translation, and their confidence intervals."""
