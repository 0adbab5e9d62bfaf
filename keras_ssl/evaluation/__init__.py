"""Measures of whether an encoder has learned."""
