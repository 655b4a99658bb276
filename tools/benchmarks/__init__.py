"""This package makes the measurements for tools/bench.py. A module that is run as a program prints one JSON object."""
