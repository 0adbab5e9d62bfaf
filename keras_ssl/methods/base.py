"""What all methods share: random views of each image, and heads that are built for them."""

import warnings
from typing import Any, ClassVar

import keras
from keras import ops

from keras_ssl import replicas
from keras_ssl.backbones.readout import calibrate
from keras_ssl.backbones.vit import patch_size_of
from keras_ssl.errors import Advice, InputError
from keras_ssl.layers.tuning import LEAST_BATCH
from keras_ssl.optim import schedules
from keras_ssl.training.learner import Batch
from keras_ssl.training.objective import Logs, Objective, Views, through
from keras_ssl.typing import Shape, Tensor
from keras_ssl.views.augment import DRAWS_PER_VIEW, as_normal, augment


class Method(Objective):
    """Trains `encoder` in place, without labels. Calling the method calls the encoder."""

    views_grow: ClassVar[bool] = True  # if not, they keep the one `side` that the heads were built for

    def build_heads(self, features: int) -> None:
        """Create the heads and the state, for an encoder with this many outputs."""
        raise NotImplementedError

    def objective(self, views: Views, batch: Batch) -> tuple[Tensor, Any]:
        """The mean loss over this replica's images, and whatever `update_state` needs."""
        raise NotImplementedError

    def build(self, input_shape: Shape) -> None:
        side = self._fixed_size() or min(size for size in input_shape[1:3] if size)
        if side < self.least_image_size:
            raise InputError(f"{type(self).__name__} needs images of {self.least_image_size} px or more, not {side}.")
        last = self.recipe.last_scale
        self.side = max(schedules.view_size(1.0, side, last, last), self.least_image_size)
        # A transformer's view is cut down to whole patches.
        patch = patch_size_of(self.encoder)
        self.side = self._fixed_size() or max(self.side // patch, 1) * patch
        embedding = self.encoder(ops.zeros((LEAST_BATCH, side, side, 3)))
        if not ops.is_tensor(embedding) or len(embedding.shape) != 2:
            raise InputError("The encoder must return one vector per image. End it with GlobalAveragePooling2D.")
        self.build_heads(embedding.shape[1])

    def restored(self, view: Tensor, batch: Batch) -> tuple[Tensor, Tensor] | None:
        """If this method reconstructs images: what it is given of a view, and what it makes of that, in 0-255."""
        return None

    def __call__(self, images: Tensor, **kwargs: Any) -> Tensor:
        # Not `call`, which would build the state before `fit` can size it to the data.
        return self.encoder(images, **kwargs)

    def fit(self, *arguments: Any, **options: Any) -> keras.callbacks.History:
        history = super().fit(*arguments, **options)
        momentum = self.teacher.momentum if hasattr(self, "teacher") else 0.0
        if self.clock.finished and momentum**self.clock.steps > 0.1:
            advice = f"A teacher momentum of {momentum} is too slow for {self.clock.steps:,} steps"
            warnings.warn(f"{advice}. Lower momentum, or train for longer.", Advice, stacklevel=2)
        return history

    def after_last_step(self) -> None:
        if not self.uses_labels:
            calibrate(self.encoder, self.images)

    def view_size(self, image_size: int, progress: float) -> int:
        return (self._fixed_size() or super().view_size(image_size, progress)) if self.views_grow else self.side

    def batch_loss(self, batch: Batch) -> tuple[Tensor, Any]:
        return self.objective(self.make_views(batch), batch)

    def update_state(self, batch: Batch, state: Any) -> Logs:
        """Unless this is overridden, an objective's second value is its logs. Any `teacher` follows its students."""
        logs = {name: replicas.mean(value) for name, value in state.items()}
        return logs | ({"teacher_momentum": self.teacher.follow(batch["progress"])} if hasattr(self, "teacher") else {})

    def make_views(self, batch: Batch) -> Views:
        specs, views = self.view_specs(), []
        draws = self.draws(batch, "", len(specs), DRAWS_PER_VIEW)
        for number, spec in enumerate(specs):
            size = self._fixed_size() or _scaled(batch["view_size"] if self.views_grow else self.side, spec.scale)
            pixels = augment(batch["image"], spec, size, draws[:, number]).pixels
            if spec.noise:
                pixels += 255 * spec.noise * as_normal(self.draws(batch, f"noise {number}", size, size, 3))
            views.append(pixels)
        return views

    def forward(self, views: Views, *networks: keras.Model) -> list[Tensor]:
        """Run views of one size through the networks in one pass. Returns a vector for each image of each view."""
        # An image's views are adjacent rows, so the rows of all replicas line up as they would on one.
        stacked = ops.stack(views, axis=1)
        rows = ops.reshape(stacked, (stacked.shape[0] * len(views), *ops.shape(stacked)[2:]))
        rows = through(rows, *networks)
        return ops.unstack(ops.reshape(rows, (-1, len(views), rows.shape[-1])), axis=1)

    def forward_crops(self, views: Views, head: keras.Model) -> list[Tensor]:
        """As `forward` through the encoder and a head, for two large views and any small ones."""
        groups = (self.forward(group, self.encoder) for group in (views[:2], views[2:]) if group)
        return self.forward([features for group in groups for features in group], head)


def _scaled(size: int | Tensor, scale: float) -> int | Tensor:
    # Rounded up, in whole numbers so that a tensor and a number give the same.
    return size if scale == 1 else -(-size * int(1000 * scale) // 1000)
