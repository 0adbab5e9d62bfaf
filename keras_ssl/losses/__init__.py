"""Losses as pure functions of float32 tensors. Each returns the mean over its rows."""

from keras_ssl.losses.similarity import contrast, cosine_distance, cross_entropy, info_nce, unit_length

__all__ = ["contrast", "cosine_distance", "cross_entropy", "info_nce", "unit_length"]
