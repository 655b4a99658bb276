"""The kinds of input that a model can read. Each file registers the kind that it is named after."""
