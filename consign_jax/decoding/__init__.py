"""From log-probabilities to label sequences."""
