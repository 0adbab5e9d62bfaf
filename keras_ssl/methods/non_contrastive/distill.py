import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_ssl import remote
from keras_ssl.backbones import weights
from keras_ssl.backbones.vit import patch_size_of
from keras_ssl.data.stored import Pixels
from keras_ssl.layers.heads import mlp
from keras_ssl.layers.tuning import tuned
from keras_ssl.losses import cosine_distance
from keras_ssl.methods.rounds import RoundMethod, RoundRecipe
from keras_ssl.training.learner import Batch
from keras_ssl.training.objective import Logs, Views, through
from keras_ssl.typing import Shape, Tensor
from keras_ssl.views.geometry import resize


@dataclass(frozen=True, kw_only=True)
class DistillRecipe(RoundRecipe):
    learning_rate: float = 0.02
    views: str = "wide"
    round_images: int = 512
    pass_count: int = 1
    teacher: str = "resnet18"  # a backbone for its ImageNet weights, or anything that --weights takes
    teacher_backbone: str = "resnet18"  # where the teacher is `imagenet` or a .safetensors file
    teacher_side: int = 0  # in pixels; 0 suits the teacher and the images
    pool_growth: float = 24.0  # images in use, over the root of the number trained on; 0 uses all from the start
    same_views: bool = False  # the teacher sees each step's views, and not each image once

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.teacher not in (*weights.IMAGENET, "imagenet") and not self.teacher.startswith("hf://"):
            # So that the run resumes from any folder.
            object.__setattr__(self, "teacher", remote.absolute(self.teacher))

    def load_teacher(self) -> weights.Loaded:
        if self.teacher in weights.IMAGENET:
            return weights.load("imagenet", self.teacher)
        is_nameless = self.teacher == "imagenet" or self.teacher.endswith(".safetensors")
        return weights.load(self.teacher, self.teacher_backbone if is_nameless else None)


@keras.saving.register_keras_serializable("keras_ssl")
class Distill(RoundMethod):
    """Predict a frozen, pretrained teacher's embedding of the image (Romero et al., 2015; Beyer et al., 2022)."""

    recipe: DistillRecipe
    recipes = {
        "fast": DistillRecipe(),
        "paper": DistillRecipe.published(
            optimizer="adam",
            batch_size=512,
            reference_batch=0,
            learning_rate=0.003,
            weight_decay=0.1,
            clip_norm=1.0,
            warmup=0.01,
            default_epochs=1000,
            views="deep_crop",
            teacher="hf://facebook/dinov2-small",
            teacher_side=224,
            pool_growth=0,
            same_views=True,
        ),
    }

    @property
    def views_grow(self) -> bool:  # type: ignore[override]
        return not self.recipe.same_views

    def build(self, input_shape: Shape) -> None:
        teacher, saved_for = self.recipe.load_teacher()
        # Published networks need a small image enlarged.
        side, unit = min(max(min(size for size in input_shape[1:3] if size), 128), 224), patch_size_of(teacher)
        suited = saved_for or round(side / unit) * unit
        self.teacher_side = teacher.input_shape[1] or self.recipe.teacher_side or suited
        # A closure, so that the teacher is neither trained nor saved.
        self._frozen = lambda: teacher
        super().build(input_shape)

    def build_heads(self, features: int) -> None:
        width = self._frozen().output_shape[-1]
        self.projector = mlp(features, [width], "projector")
        self.targets = self.add_weight((self.recipe.round_images, width), "zeros", trainable=False, name="targets")
        self._embed = self.embedder_of(self._frozen(), frozen=True)

    def unlabelled(self, x: Any, y: Any, batch_size: int | None) -> Pixels:
        images = super().unlabelled(x, y, batch_size)
        with tempfile.TemporaryFile() as file:
            self._known = np.memmap(file, np.float32, "w+", shape=(len(images), self.targets.shape[1]))
        return images

    def rounds_among(self, count: int) -> Callable[[int], np.ndarray]:
        """A new image costs the teacher far more than it costs the student, so rounds draw on a pool that grows."""
        size, growth = self.recipe.round_images, self.recipe.pool_growth
        order = np.random.default_rng(self.seed).permutation(count)

        def rows_of(number: int) -> np.ndarray:
            pool = np.clip(int(growth * (number * size * self.recipe.pass_count) ** 0.5), size, count)
            return order[np.random.default_rng([self.seed, number]).choice(pool, size, replace=False)]

        return rows_of if growth else super().rounds_among(count)

    def start_round(self, rows: np.ndarray, view_size: int) -> None:
        if self.recipe.same_views:
            return
        if len(new := rows[~self._known[rows].any(axis=1)]):
            self._known[new] = self._embed(new, self.teacher_side)
        # What all the embeddings share says nothing about any image.
        self.targets.assign(self._known[rows] - self._known[rows].mean(axis=0))

    def objective(self, views: Views, batch: Batch) -> tuple[Tensor, Logs]:
        targets = ops.take(self.targets.value, batch["id"], axis=0)
        if self.recipe.same_views:
            with tuned(self._frozen(), self.precision):
                targets = ops.cast(self._frozen()(resize(views[0], self.teacher_side), training=False), "float32")
        return cosine_distance(through(views[0], self.encoder, self.projector), ops.stop_gradient(targets)), {}
