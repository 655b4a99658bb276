"""The text decoders. Each file registers the decoder of its name."""
