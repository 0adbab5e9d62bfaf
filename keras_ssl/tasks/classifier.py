from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_ssl.backbones.readout import with_readout
from keras_ssl.errors import InputError
from keras_ssl.layers.tuning import LEAST_BATCH
from keras_ssl.losses.assignment import soft_cross_entropy
from keras_ssl.tasks.base import HEAD, Targets, Task, TaskRecipe
from keras_ssl.training.learner import Batch
from keras_ssl.training.objective import Logs, through
from keras_ssl.training.statistics import settle_norms
from keras_ssl.typing import Shape, Tensor


@dataclass(frozen=True, kw_only=True)
class ClassifierRecipe(TaskRecipe):
    batch_size: int = 32
    first_scale: float = 0.75
    smoothing_share: float = 0.05  # of a single label's weight, which is spread over all classes
    multi_label: bool = False


@keras.saving.register_keras_serializable("keras_ssl")
class Classifier(Task):
    """A dense layer on the embedding.

    The targets are class numbers from 0, or with `multi_label=True` a 0 or 1 for each image and class.
    """

    recipe: ClassifierRecipe
    recipes = {
        "fast": ClassifierRecipe(),
        "paper": ClassifierRecipe.published(
            learning_rate=0.01,
            head_factor=10.0,
            drops="0.6,0.8",
            decay="constant",
            default_epochs=20,
            smoothing_share=0.0,
        ),
    }

    @classmethod
    def adapt(cls, backbone: keras.Model, recipe: Any, pretrained: bool) -> keras.Model:
        """Standardised, since each kind of pretraining leaves features of another scale."""
        return with_readout(super().adapt(backbone, recipe, pretrained), "standardised")

    def targets(self, y: Any, shape: tuple[int, ...]) -> Targets:
        labels, count = np.asarray(y), shape[0]
        if self.recipe.multi_label:
            if labels.ndim != 2 or len(labels) != count or not np.isin(labels, (0, 1)).all():
                raise InputError(f"Pass an array of 0 and 1, with a row for each of the {count} images.")
            return Targets(np.arange(count), labels.shape[1], lambda rows: {"label": labels[rows].astype("int32")})
        if labels.shape not in ((count,), (count, 1)) or labels.dtype.kind not in "iub" or labels.min() < 0:
            raise InputError(f"Pass a class number from 0 for each of the {count} images, or use multi_label=True.")
        numbers = labels.ravel().astype("int32")
        return Targets(np.arange(count), max(numbers.max() + 1, 2), lambda rows: {"label": numbers[rows]})

    def build(self, input_shape: Shape) -> None:
        side = self._fixed_size() or input_shape[1]
        features = self.encoder(ops.zeros((LEAST_BATCH, side, side, 3))).shape[-1]
        # From zero, so that the first steps' errors do not disturb the encoder.
        self.head = keras.layers.Dense(self.recipe.classes, kernel_initializer="zeros", name=f"{HEAD}_logits")
        self.head.build((None, features))

    def view_size(self, image_size: int, progress: float) -> int:
        return self._fixed_size() or super().view_size(image_size, progress)

    def batch_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        logits = through(self.view_of(batch).pixels, self.encoder, self.head)
        if self.recipe.multi_label:
            errors = ops.binary_crossentropy(ops.cast(batch["label"], "float32"), logits, from_logits=True)
            return ops.mean(ops.sum(errors, axis=1)), {}
        if "shares" in batch:  # a teacher's probabilities
            return soft_cross_entropy(batch["shares"], logits), {}
        share, classes = self.recipe.smoothing_share, self.recipe.classes
        return soft_cross_entropy((1 - share) * ops.one_hot(batch["label"], classes) + share / classes, logits), {}

    def after_last_step(self) -> None:
        settle_norms(self.encoder, self.images, self.rows)

    def network(self, temperature: float = 1.0) -> keras.Model:
        """Returns `embedding` and `probabilities`. Its last layer is a copy of the head as it is now."""
        activation = "sigmoid" if self.recipe.multi_label else "softmax"
        return with_probabilities(self.encoder, activation, *(one / temperature for one in self.head.get_weights()))


def with_probabilities(encoder: keras.Model, activation: str, *weights: np.ndarray) -> keras.Model:
    """A model of stock layers, with a dense layer of this kernel and any bias on the embedding."""
    layer = keras.layers.Dense(weights[0].shape[1], activation, use_bias=len(weights) > 1, name="probabilities")
    outputs = {"embedding": encoder.outputs[0], "probabilities": layer(encoder.outputs[0])}
    layer.set_weights(weights)
    return keras.Model(encoder.inputs[0], outputs, name="classifier")
