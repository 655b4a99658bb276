"""The streams of ConSignformer. Each file registers the stream that it is named after."""
