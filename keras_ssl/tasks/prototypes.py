"""Classifies an embedding by its nearest class mean, with a confidence that can be calibrated."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import keras
import numpy as np

from keras_ssl.evaluation.knn import unit_rows


@dataclass(frozen=True)
class Prototypes:
    """An embedding has unit length, or is a mean of such, as of an image's tiles."""

    classes: np.ndarray  # sorted names
    centres: np.ndarray  # [classes, width]
    temperature: float = 0.1

    @classmethod
    def of(cls, embeddings: np.ndarray, labels: np.ndarray) -> Self:
        classes, numbers = np.unique(labels, return_inverse=True)
        sums = np.zeros((len(classes), embeddings.shape[1]), "float32")
        np.add.at(sums, numbers, embeddings)
        return cls(classes, unit_rows(sums))

    def probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        return np.exp(self._log_probabilities(embeddings))

    def calibrated(self, embeddings: np.ndarray, labels: np.ndarray) -> Self:
        """With the temperature that makes these held-out labels likeliest (Guo et al., 2017). No answer changes."""
        # Platt's targets: a few images that are all right are no proof of certainty.
        doubt = 1 / (len(labels) + 2)
        targets = np.where(np.asarray(labels)[:, None] == self.classes, 1 - doubt, doubt / (len(self.classes) - 1))
        candidates = (dataclasses.replace(self, temperature=float(value)) for value in np.geomspace(1e-3, 10, 200))
        return max(candidates, key=lambda candidate: np.sum(targets * candidate._log_probabilities(embeddings)))

    def on(self, encoder: keras.Model) -> keras.Model:
        """A model of stock layers, from the encoder's input to `embedding` and `probabilities`."""
        layer = keras.layers.Dense(len(self.classes), "softmax", use_bias=False, name="probabilities")
        outputs = {"embedding": encoder.outputs[0], "probabilities": layer(encoder.outputs[0])}
        layer.set_weights([self.centres.T / self.temperature])
        return keras.Model(encoder.inputs[0], outputs, name="classifier")

    def _log_probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        logits = (embeddings @ self.centres.T).astype("float64") / self.temperature
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
