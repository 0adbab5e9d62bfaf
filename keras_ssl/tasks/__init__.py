"""Models that answer a question about an image, on top of an encoder."""
