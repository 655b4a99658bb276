"""This package runs a trained model."""
