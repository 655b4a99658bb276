"""This package parses the flags of the `consign` command, and holds the function that runs each verb."""
