"""Draws a synthetic signer for the demo, the tests and the benchmarks."""
