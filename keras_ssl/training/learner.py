"""The one `train_step`, and the `fit` that drives it."""

import contextlib
import dataclasses
import math
import time
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import keras
import tensorflow as tf

from keras_ssl import replicas
from keras_ssl.data.stored import Pixels
from keras_ssl.errors import InputError
from keras_ssl.hardware import device_kind, resolve_precision
from keras_ssl.layers.tuning import tuned, warn_if_onednn_came_too_late
from keras_ssl.optim import schedules
from keras_ssl.training.batches import Feed, read_images, shuffled
from keras_ssl.training.clock import Clock, Position
from keras_ssl.training.loss_scale import LEAST_SCALE, LossScale
from keras_ssl.training.recipe import Recipe
from keras_ssl.typing import Tensor
from keras_ssl.workers import Workers

# `image` or `features`, `id` and any `label` hold this replica's rows. `step`, `progress` and `view_size` are scalars.
Batch = dict[str, Tensor]


class Learner(keras.Model):
    """A model that trains by a recipe. A subclass supplies `batch_loss`, and `update_state` if it has any."""

    gathers_views: ClassVar[bool] = False  # or anything else whose shape goes by the view size

    def __init__(self, recipe: Recipe, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # `recipe` is the one in force: the requested one, fitted to the data.
        self.recipe = self._requested_recipe = recipe
        self.seed = seed
        self.clock, self.loss_scale = Clock(), LossScale()
        self.workers = Workers(self.distribute_strategy)
        self.stop_requested = False  # unlike Keras' `stop_training`, this ends `fit` on every worker

    def batch_loss(self, batch: Batch) -> tuple[Tensor, Any]:
        """The mean loss over this replica's rows, and whatever `update_state` needs."""
        raise NotImplementedError

    def update_state(self, batch: Batch, state: Any) -> dict[str, Tensor]:
        """Runs after the optimiser's step, and returns values to log. All replicas must write the same state."""
        return {}

    def before_step(self, step: int, view_size: int) -> None:
        """Work that lies between steps, in Python and on the run's clock."""

    def after_last_step(self) -> None:
        """Runs when a run has finished, before any callback hears of that step."""

    def norm_groups(self) -> int:
        """Into how many groups batch normalisation cuts the global batch."""
        return 1

    def view_size(self, image_size: int, progress: float) -> int:
        """The side of the views. An extended run has had its cheap start, and goes on at full size."""
        if self.clock.extended:
            return image_size
        return schedules.view_size(progress, image_size, self.recipe.first_scale, self.recipe.last_scale)

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        with tf.GradientTape() as tape:
            loss, state = self.batch_loss(batch)
            loss += sum(keras.ops.cast(penalty, "float32") for penalty in self.losses)
            # The optimiser sums the replicas' gradients.
            scaled_loss = self.optimizer.scale_loss(loss / replicas.count())
            scaled_loss *= self.loss_scale.scale.value if self._scales_loss else 1
        gradients, logs = tape.gradient(scaled_loss, self.trainable_weights), {"step_loss": replicas.mean(loss)}
        if self._scales_loss:
            self.loss_scale.apply(self.optimizer, gradients, self.trainable_weights)
            logs["loss_scale"] = tf.identity(self.loss_scale.scale.value)
        else:
            self.optimizer.apply(gradients, self.trainable_weights)
        return logs | self.update_state(batch, state)

    @property
    def _scales_loss(self) -> bool:
        """Asked while the step is traced, when the layers have the precision that they will run in."""
        return any(layer.compute_dtype == "float16" for layer in self._flatten_layers())

    def compile(self, optimizer: Any = None, precision: str = "auto", jit_compile: Any = "auto", **kwargs: Any) -> None:
        """Without an `optimizer`, take the recipe's and its schedule. One that is given keeps its own rate."""
        if kwargs.get("steps_per_execution", 1) != 1:
            raise InputError("steps_per_execution must be 1: the schedules advance between steps.")
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            raise InputError("Pass the inner optimizer. In float16 the loss is scaled without a LossScaleOptimizer.")
        warn_if_onednn_came_too_late()
        kwargs["auto_scale_loss"] = False
        self.precision, self._follows_recipe = resolve_precision(precision), optimizer is None
        with self.distribute_strategy.scope():
            # Keras' "auto" is what we want: XLA on one accelerator, and not on a CPU, where it is slower.
            super().compile(optimizer or self.recipe.create_optimizer(), jit_compile=jit_compile, **kwargs)
            if self.jit_compile and replicas.count() > 1:
                raise InputError("jit_compile=True cannot be combined with several replicas. A TPU compiles by itself.")
            if self.built:
                # Now, so that `load_weights` has somewhere to put the optimiser's state.
                self.optimizer.build(self.trainable_weights)

    def get_compile_config(self) -> dict[str, Any] | None:
        if not self.compiled:
            return None
        optimizer = {"optimizer": None} if self._follows_recipe else {}
        return super().get_compile_config() | {"precision": self.precision} | optimizer

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int | None = None,
        minutes: float | None = None,
        batch_size: int | None = None,
        resume: bool = False,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train on images in 0-255, an array or a `tf.data.Dataset`, for some `epochs` (default 1) or `minutes`.

        Each call warms up and decays anew. With `resume`, the length counts from the first step that the model ever
        took, and an unfinished run goes on exactly where it stopped. `callbacks` and `verbose` are Keras' own.
        """
        if unsupported := sorted(set(kwargs) - {"callbacks", "verbose"}):
            raise InputError(f"fit does not take {', '.join(unsupported)}.")
        if not self.compiled:
            raise InputError("Call compile() before fit().")
        length = minutes if minutes is not None else epochs if epochs is not None else 1
        if (epochs is not None and minutes is not None) or not 0 < length < math.inf:
            raise InputError("Give one positive length: epochs or minutes.")
        feed = self.feed(x, y, batch_size)
        steps_per_epoch = feed.steps_per_epoch
        # So that only the chief has to load a checkpoint.
        self.workers.take_chiefs([*self.weights, *self.optimizer.variables])
        self.clock.position = Position(**self.workers.chiefs(dataclasses.asdict(self.clock.position)))

        timed = minutes is not None
        already = 0 if resume else self.clock.seconds if timed else self.clock.steps
        end = already + length * (60 if timed else steps_per_epoch)
        self.clock.run_until(end, timed, restart=not resume)
        first_epoch = self.clock.steps // steps_per_epoch if resume else 0
        epochs_left = 10**9 if timed else math.ceil((end - self.clock.steps) / steps_per_epoch)

        self._image_size, self._last_tick = feed.image_size, time.monotonic()
        with contextlib.closing(feed.batches(self.clock.steps, self.distribute_strategy)) as self._batches:
            return super().fit(
                # Keras counts the steps and calls the callbacks. It needs no data for that.
                self.distribute_strategy.distribute_datasets_from_function(lambda _: tf.data.Dataset.range(0)),
                initial_epoch=first_epoch,
                epochs=first_epoch + (0 if self.clock.finished else epochs_left),
                steps_per_epoch=steps_per_epoch,
                shuffle=False,
                **kwargs,
            )

    def feed(self, x: Any, y: Any, batch_size: int | None) -> Feed:
        """Call `prepare` for `fit`'s input, and say what each step reads of it."""
        return shuffled(self.unlabelled(x, y, batch_size), self.recipe.batch_size, self.seed)

    def unlabelled(self, x: Any, y: Any, batch_size: int | None) -> Pixels:
        """`fit`'s images as an array, which is kept as `images`. The model is then prepared for them."""
        if y is not None:
            raise InputError(f"{type(self).__name__} learns without labels. Pass the images alone.")
        self.images, _ = read_images(x)
        self.prepare(self.images.shape, batch_size)
        return self.images

    def prepare(self, data_shape: tuple[int, ...], batch_size: int | None = None) -> None:
        """Fit the recipe to data of this shape, and create all state. `fit` calls this; so may you, to load weights."""
        replica_count = self.distribute_strategy.num_replicas_in_sync
        requested = self._requested_recipe.with_options({} if batch_size is None else {"batch_size": batch_size})
        fitted = requested.fitted_to(data_shape[0], replica_count)
        # State that exists keeps its size.
        self.recipe = dataclasses.replace(self.recipe, batch_size=fitted.batch_size) if self.built else fitted
        for change in self.recipe.reductions_from(requested):
            warnings.warn(f"{change}, to suit {data_shape[0]:,} images.", stacklevel=3)
        if self._follows_recipe:
            self.optimizer.steady_rates = self.recipe.steady_rates()  # which may go by the batch size
        with self.distribute_strategy.scope():
            if not self.built:
                self.build((None, *data_shape[1:]))
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_weights)

    def make_train_function(self, force: bool = False) -> Callable[[Any], dict[str, float]]:
        strategy = self.distribute_strategy
        replica_step = tf.function(self.train_step, jit_compile=True) if self.jit_compile else self.train_step
        # Where nothing needs a trace for each size, a size that is a tensor lets one trace serve the whole run.
        is_static = self.jit_compile or device_kind() == "TPU"
        is_static |= self.gathers_views and strategy.num_replicas_in_sync > 1

        def run_step(rows: Any, scalars: Batch) -> dict[str, Tensor]:
            with tuned(self, self.precision, self.norm_groups()), replicas.reusing_keys():
                # The scalars are not arguments, of which a TPU would make tensors.
                logs = strategy.run(lambda own: replica_step(own | scalars), (rows,))
            return strategy.experimental_local_results(logs)[0]

        graph_step = run_step if self.run_eagerly else tf.function(run_step, autograph=False)

        def train_function(_: Any) -> dict[str, float]:
            step, progress = self.clock.steps, self.clock.progress
            size = self.view_size(self._image_size, progress)
            rate = self._set_learning_rate(progress)
            self.before_step(step, size)
            scalars = {"step": tf.constant(step), "progress": tf.constant(progress)}
            scalars["view_size"] = size if is_static else tf.constant(size)
            logs = {name: float(value) for name, value in graph_step(next(self._batches), scalars).items()}
            if not math.isfinite(logs["step_loss"]):
                raise FloatingPointError(f"The loss became {logs['step_loss']} at step {step + 1}.")
            if logs.get("loss_scale", 1) < LEAST_SCALE:
                raise FloatingPointError(f"The gradients are not finite at any loss scale, at step {step + 1}.")
            now = time.monotonic()
            # All workers go by the chief's clock, and so have the same schedules and the same last step.
            seconds, stops = self.workers.total([(now - self._last_tick) * self.workers.is_chief, self.stop_requested])
            self.clock.tick(float(seconds))
            self._last_tick = now
            if self.clock.finished:
                self.after_last_step()
            if stops or self.clock.finished:
                self.stop_training, self.stop_requested = True, False
            self._epoch_steps += 1
            self._epoch_loss += (logs["step_loss"] - self._epoch_loss) / self._epoch_steps
            return {"loss": self._epoch_loss} | logs | {"learning_rate": rate, "view_size": size}

        self.train_function = train_function
        self._last_rate: float | None = None
        return train_function

    def _set_learning_rate(self, progress: float) -> float:
        rate = float(tf.convert_to_tensor(self.optimizer.learning_rate))
        if not self._follows_recipe:
            return rate
        if self._last_rate is not None and not math.isclose(rate, self._last_rate, rel_tol=1e-6):
            raise InputError("A callback set the learning rate, which the recipe schedules. Give compile an optimizer.")
        self.optimizer.learning_rate = self._last_rate = self.recipe.learning_rate_at(progress)
        return self._last_rate

    def reset_metrics(self) -> None:
        super().reset_metrics()
        self._epoch_steps, self._epoch_loss = 0, 0.0

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """`prepare` has built everything. Keras' version averages a batch over the replicas, which integers fail."""
