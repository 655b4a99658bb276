"""The measurements behind tools/bench.py. Each module prints one JSON object."""
