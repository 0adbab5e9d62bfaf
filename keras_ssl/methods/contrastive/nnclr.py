from dataclasses import dataclass, replace
from typing import Self

import keras
from keras import ops

from keras_ssl.layers.heads import mlp
from keras_ssl.layers.queue import Queue
from keras_ssl.losses import unit_length
from keras_ssl.losses.similarity import in_batch_info_nce
from keras_ssl.methods.base import Logs, Method, Views
from keras_ssl.training.learner import Batch
from keras_ssl.training.recipe import Recipe
from keras_ssl.typing import Tensor


@dataclass(frozen=True, kw_only=True)
class NNCLRRecipe(Recipe):
    hidden_width: int = 512
    hidden_layers: int = 1
    output_width: int = 128
    temperature: float = 0.1
    queue_size: int = 2048

    def fitted_to(self, images: int, replicas: int) -> Self:
        return replace(super().fitted_to(images, replicas), queue_size=min(self.queue_size, images // 2))


@keras.saving.register_keras_serializable("keras_ssl")
class NNCLR(Method):
    """Match a view to the other view's nearest neighbour among past images (Dwibedi et al., 2021)."""

    recipe: NNCLRRecipe
    recipes = {
        "fast": NNCLRRecipe(),
        "paper": NNCLRRecipe.published(
            optimizer="lars",
            batch_size=4096,
            learning_rate=0.3,
            weight_decay=1e-6,
            warmup=0.01,
            default_epochs=1000,
            views="byol",
            hidden_width=2048,
            hidden_layers=2,
            output_width=256,
            queue_size=98304,
        ),
    }

    def build_heads(self, features: int) -> None:
        recipe = self.recipe
        widths = [recipe.hidden_width] * recipe.hidden_layers + [recipe.output_width]
        self.projector = mlp(features, widths, "projector", output_norm=True)
        self.predictor = mlp(recipe.output_width, [2 * recipe.hidden_width, recipe.output_width], "predictor")
        self.queue = Queue(recipe.queue_size, recipe.output_width, self.seed)

    def objective(self, views: Views, batch: Batch) -> tuple[Tensor, Tensor]:
        projections, past = self.forward(views, self.encoder, self.projector), self.queue.rows.value
        neighbours = [ops.take(past, ops.argmax(z @ ops.transpose(past), axis=1), axis=0) for z in projections]
        predictions, temperature = self.forward(projections, self.predictor), self.recipe.temperature
        pairs = [(neighbours[n], predictions[1 - n]) for n in (0, 1)]
        losses = [in_batch_info_nce(a, b, temperature) + in_batch_info_nce(b, a, temperature) for a, b in pairs]
        return sum(losses) / 4, unit_length(projections[0])

    def update_state(self, batch: Batch, state: Tensor) -> Logs:
        self.queue.push(state)
        return {}
