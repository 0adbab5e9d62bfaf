"""Simple classifiers that a trained one has to beat."""

import numpy as np

from keras_ssl.data.stored import Pixels
from keras_ssl.evaluation.probe import Examples, fitted_probe


def colour_histograms(images: Pixels) -> np.ndarray:
    """The root of each uint8 image's share of pixels in 8 × 8 × 8 bins."""
    bins = np.array([64, 8, 1], np.uint16)
    codes = ((images[row] >> 5) @ bins for row in range(len(images)))
    counts = np.array([np.bincount(image.ravel(), minlength=512) for image in codes], "float32")
    return np.sqrt(counts / counts.sum(axis=1, keepdims=True))


def linear_probe(features: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The queries' labels by logistic regression on standardised features."""
    return fitted_probe(Examples(features, labels)).predict(queries)
