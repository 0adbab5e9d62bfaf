from typing import Any

import keras
import numpy as np

from keras_ssl.backbones import CONVOLUTIONAL
from keras_ssl.methods.base import Views
from keras_ssl.methods.colour_halves import halves_of, in_halves, sample_of_colours
from keras_ssl.methods.contrastive.instdisc import PUBLISHED_BANK, BankRecipe, InstDisc
from keras_ssl.training.learner import Batch
from keras_ssl.typing import Tensor


@keras.saving.register_keras_serializable("keras_ssl")
class CMC(InstDisc):
    """Match an image's lightness to its colour, each with its own network and bank (Tian et al., 2020)."""

    backbones = CONVOLUTIONAL
    recipes = {
        "fast": BankRecipe(views="crop"),
        "paper": BankRecipe.published(
            **PUBLISHED_BANK,
            batch_size=128,
            reference_batch=0,
            decay="constant",
            drops="0.5,0.667,0.833",
            default_epochs=240,
            views="crop",
            negative_count=16384,
        ),
    }

    @classmethod
    def encoder_for(cls, backbone: keras.Model, recipe: Any = None, pretrained: bool = False) -> keras.Model:
        return in_halves(backbone, pretrained)

    def branches(self) -> list[keras.Model]:
        return halves_of(self.encoder)

    def unlabelled(self, x: Any, y: Any, batch_size: int | None) -> np.ndarray:
        sample_of_colours(images := super().unlabelled(x, y, batch_size))
        return images

    def objective(self, views: Views, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """Each half reads the other's bank, and writes its own."""
        light, colour = self.embed(views[0])
        return self.bank_loss(self.banks[1], light, batch) + self.bank_loss(self.banks[0], colour, batch), [
            light,
            colour,
        ]
