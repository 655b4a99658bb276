"""The text decoders. Each file registers the decoder that it is named after."""
