"""The streams of ConSignformer. Each file registers the stream of its name."""
