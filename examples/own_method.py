"""A method of your own: pull two views together, and spread all images over the sphere (Wang and Isola, 2020).

python examples/own_method.py encoder.keras
"""

import sys
from dataclasses import dataclass

import keras_ssl  # before Keras, so that it can turn TensorFlow's fast CPU kernels on

# isort: split
import keras
from keras import ops
from sklearn.datasets import load_digits

from keras_ssl import replicas
from keras_ssl.evaluation.embedding import Embedder
from keras_ssl.evaluation.knn import knn_accuracy
from keras_ssl.layers.heads import mlp
from keras_ssl.losses import cosine_distance, unit_length
from keras_ssl.methods.base import Method
from keras_ssl.methods.recipes import HeadRecipe


@dataclass(frozen=True, kw_only=True)
class AlignUniformRecipe(HeadRecipe):
    temperature: float = 0.25


@keras.saving.register_keras_serializable("my_project")
class AlignUniform(Method):
    recipes = {"fast": AlignUniformRecipe()}

    def build_heads(self, features):
        self.projector = mlp(features, self.recipe.head_widths, "projector")

    def objective(self, views, batch):
        first, second = map(unit_length, self.forward(views, self.encoder, self.projector))
        everyone = replicas.gather(first)
        cosines = everyone @ ops.transpose(everyone) - 1e4 * ops.eye(everyone.shape[0])
        crowding = ops.logsumexp(cosines / self.recipe.temperature)
        alignment = 2 * cosine_distance(first, second)
        return alignment + crowding, {"alignment": alignment}


digits = load_digits()
images = (15 * digits.images).astype("uint8").repeat(2, 1).repeat(2, 2)[..., None].repeat(3, 3)
encoder = AlignUniform.encoder_for(keras_ssl.backbones.create("resnet_mini", image_size=16, width=16))
method = AlignUniform(encoder, augment="text")
method.compile()
method.fit(images[:1400], epochs=10, verbose=2)

embeddings = Embedder(encoder)(images)
print(
    f"kNN accuracy {knn_accuracy(embeddings[:1400], digits.target[:1400], embeddings[1400:], digits.target[1400:]):.1%}"
)
encoder.save(sys.argv[1])
