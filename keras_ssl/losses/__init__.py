"""Losses as pure functions of float32 tensors. Each returns the mean over its rows."""

from keras_ssl.losses.similarity import cosine_distance, info_nce, unit_length

__all__ = ["cosine_distance", "info_nce", "unit_length"]
