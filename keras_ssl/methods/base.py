"""What all methods share: an encoder, random views and a recipe."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import keras
from keras import ops

from keras_ssl import replicas
from keras_ssl.errors import InputError, unknown
from keras_ssl.training.learner import Batch, Learner
from keras_ssl.training.recipe import Recipe
from keras_ssl.training.tuning import LEAST_BATCH
from keras_ssl.typing import Shape, Tensor
from keras_ssl.views.augment import DRAWS_PER_VIEW, augment, uniform_draws
from keras_ssl.views.presets import AUGMENTS, ViewSpec

Views = list[Tensor]


class Method(Learner):
    """Trains `encoder` in place, without labels. Calling the method calls the encoder.

    Args:
        encoder: any Keras model from RGB pixels in 0-255 to one vector per image.
        recipe: `fast` or `paper`.
        augment: the kind of image, `natural`, `text` or `histology`.
        seed: decides the order of the images and every view.
        **options: changes to the recipe, such as `learning_rate=0.001`.
    """

    recipes: ClassVar[Mapping[str, Recipe]]
    uses_labels: ClassVar[bool] = False

    def __init__(
        self, encoder: keras.Model, recipe: str = "fast", augment: str = "natural", seed: int = 0, **options: Any
    ) -> None:
        if augment not in AUGMENTS:
            raise unknown("augmentation", augment, AUGMENTS)
        keras_arguments = {name: options.pop(name) for name in ("name", "trainable", "dtype") if name in options}
        super().__init__(self.get_recipe(recipe, augment).with_options(options), seed, **keras_arguments)
        self.encoder, self.recipe_name, self.augment = encoder, recipe, augment

    @classmethod
    def get_recipe(cls, name: str, augment: str) -> Recipe:
        if name not in cls.recipes:
            raise unknown("recipe", name, cls.recipes)
        return cls.recipes[name].for_augment(augment)

    @classmethod
    def encoder_for(cls, backbone: keras.Model, recipe: Recipe | None = None, pretrained: bool = True) -> keras.Model:
        """The encoder that this method makes of a backbone."""
        return backbone

    def build_heads(self, features: int) -> None:
        """Create the heads and the state, for an encoder with this many outputs."""
        raise NotImplementedError

    def objective(self, views: Views) -> tuple[Tensor, Any]:
        """The mean loss over this replica's images, and whatever `update_state` needs."""
        raise NotImplementedError

    def build(self, input_shape: Shape) -> None:
        side = self._fixed_size() or min(size for size in input_shape[1:3] if size)
        embedding = self.encoder(ops.zeros((LEAST_BATCH, side, side, 3)))
        if not ops.is_tensor(embedding) or len(embedding.shape) != 2:
            raise InputError("The encoder must return one vector per image. End it with GlobalAveragePooling2D.")
        self.build_heads(embedding.shape[1])

    def __call__(self, images: Tensor, **kwargs: Any) -> Tensor:
        # Not `call`, which would build the state before `fit` can size it to the data.
        return self.encoder(images, **kwargs)

    def view_size(self, image_size: int, progress: float) -> int:
        return self._fixed_size() or super().view_size(image_size, progress)

    def batch_loss(self, batch: Batch) -> tuple[Tensor, Any]:
        return self.objective(self.make_views(batch))

    def view_specs(self) -> list[ViewSpec]:
        return [AUGMENTS[self.augment](spec) for spec in self.recipe.presets[self.recipe.views]]

    def make_views(self, batch: Batch) -> Views:
        """Draws depend on the seed, the step and the place in the global batch, and so not on the replica count."""
        images, size = batch["image"], self._fixed_size() or batch["view_size"]
        specs = self.view_specs()
        shape = (images.shape[0] * replicas.count(), len(specs), DRAWS_PER_VIEW)
        draws = replicas.own_rows(uniform_draws(shape, self.seed, batch["step"]))
        return [augment(images, spec, size, draws[:, number]).pixels for number, spec in enumerate(specs)]

    def forward(self, views: Views, *networks: keras.Model) -> list[Tensor]:
        """Run all views through the networks in one pass, in training mode. Returns float32, a tensor per view."""
        # An image's views are adjacent rows, so the rows of all replicas line up as they would on one.
        stacked = ops.stack(views, axis=1)
        rows = ops.reshape(stacked, (stacked.shape[0] * len(views), *ops.shape(stacked)[2:]))
        for network in networks:
            rows = network(rows, training=True)
        return ops.unstack(ops.reshape(ops.cast(rows, "float32"), (-1, len(views), rows.shape[-1])), axis=1)

    def get_config(self) -> dict[str, Any]:
        encoder = keras.saving.serialize_keras_object(self.encoder)
        settings = {"name": self.name, "recipe": self.recipe_name, "augment": self.augment, "seed": self.seed}
        return {"encoder": encoder} | settings | dataclasses.asdict(self.recipe)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"encoder": keras.saving.deserialize_keras_object(config["encoder"])})

    def _fixed_size(self) -> int | None:
        """The side that the encoder insists on, if it does. That turns the growth of the views off."""
        shape = getattr(self.encoder, "input_shape", (None, None, None, 3))
        if len(shape) != 4 or shape[1] != shape[2] or shape[3] != 3:
            raise InputError(f"The encoder must take square or any-size RGB images, and takes {shape}.")
        return shape[1]
