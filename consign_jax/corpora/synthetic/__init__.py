"""A drawn signer, for the demo, tests and benchmarks."""
