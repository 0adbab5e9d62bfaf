"""The pace of training steps, through the Python API: at equal work beside lightly, and for every method."""

import math
import time
from typing import Any

import numpy as np

from benchmarks.processes import Result, header, row
from benchmarks.sitting import Sitting, memory_of
from export.command import CommandError
from keras_ssl import backbones, methods

# Method, backbone, data for the peer's loader, image size and batch size.
_EQUAL_WORK = (
    ("simclr", "resnet_mini", "cifar10", 32, 128),
    ("byol", "resnet_mini", "cifar10", 32, 128),
    ("simclr", "resnet18", "cifar10", 32, 128),
    ("simclr", "resnet50", "kather", 96, 32),
)
_LIKE_THE_PEER = {"optimizer": "adam", "learning_rate": 0.003, "first_scale": 1, "last_scale": 1, "readout": "plain"}
_PEERS_HEADS = {"simclr": {"hidden_width": 512}, "byol": {"output_width": 256}}
_SETUPS = ("tuned", "documented")
# A shared host's speed drifts, so the sides take turns, and each keeps its best round.
_ROUNDS, _SECONDS, _FREE_STEPS = 3, 12, 2


def _peak(precision: str) -> float:
    """The best rate of large matrix products just now, in operations a second."""
    import tensorflow as tf

    matrix, best = tf.cast(tf.random.normal((side := 3072, side)), precision), math.inf
    for _ in range(4):
        started = time.monotonic()
        tf.matmul(matrix, matrix).numpy()
        best = min(best, time.monotonic() - started)
    return 2 * side**3 / best


def pace(method: str, backbone: str | None, size: int, options: dict[str, Any], seconds: float) -> Result:
    """At the run's last view size, on random pixels, after the first steps."""
    import keras

    kind = methods.get(method)
    recipe = kind.recipes["fast"].with_options(options)
    options = options | {"first_scale": recipe.last_scale}
    network = backbones.create(backbone or next(name for name in kind.backbones if "mini" in name), size)
    model = kind(kind.encoder_for(network, recipe), **options)
    model.compile()
    random, ends = np.random.default_rng(0), []
    data = (random.integers(0, 256, (2048, size, size, 3), np.uint8), np.arange(2048) % 8 if kind.uses_labels else None)

    def note_end(batch: int, logs: object) -> None:
        ends.append(time.monotonic())
        model.stop_training = len(ends) > _FREE_STEPS and ends[-1] - ends[_FREE_STEPS - 1] > seconds

    model.fit(*data, epochs=1000, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=note_end)])
    step_seconds = (ends[-1] - ends[_FREE_STEPS - 1]) / (len(ends) - _FREE_STEPS)
    peak, batch = _peak(model.precision), model.feed(*data, None).batch_at(0, slice(None))
    return {
        "step_ms": 1000 * step_seconds,
        "images_per_second": model.recipe.batch_size / step_seconds,
        "share_of_peak": _operations_in_a_step(model, batch, model.view_size(size, 1.0)) / step_seconds / peak,
        "encoder_weights": sum(math.prod(weight.shape) for weight in network.trainable_weights),
    }


def _operations_in_a_step(model: Any, batch: dict[str, np.ndarray], view_size: int) -> int:
    """Multiplications and additions in the products and convolutions of stock layers, each done the direct way."""
    import tensorflow as tf

    def count(node: tf.Operation) -> int:
        shapes = [tensor.shape for tensor in (*node.inputs, *node.outputs)]
        if node.type.startswith("Conv2D"):
            kernel, maps = shapes[3 if node.type.endswith("Filter") else 1], shapes[2]
            return maps.num_elements() * kernel[:3].num_elements()
        if "MatMul" in node.type:
            return (
                shapes[2].num_elements()
                * shapes[0][-1 - node.get_attr("adj_x" if "Batch" in node.type else "transpose_a")]
            )
        if node.type == "Einsum":
            terms = node.get_attr("equation").decode().split("->")[0].split(",")
            return math.prod({a: n for term, shape in zip(terms, shapes) for a, n in zip(term, shape)}.values())  # noqa: B905
        return 0

    tensors = {name: tf.constant(value) for name, value in (batch | {"step": 0, "progress": 1.0}).items()}
    step = tf.function(lambda: model.train_step(tensors | {"view_size": view_size}), autograph=False)
    return 2 * sum(map(count, step.get_concrete_function().graph.get_operations()))


def equal_work(at: Sitting) -> None:
    columns = ("keras-ssl", "Tuned lightly", "Ratio", "As documented", "Ratio", "Our share of peak", "Peak GB")
    header("Method", "Network, size, batch", *columns)
    for method, backbone, data, size, batch_size in _EQUAL_WORK:
        name, options = f"{method}-{backbone}", _LIKE_THE_PEER | _PEERS_HEADS[method] | {"batch_size": batch_size}
        settings = {"method": method, "backbone": backbone, "image_size": size, "batch_size": batch_size}
        settings |= {"data": at.data / data, "minutes": _SECONDS / 60}
        rounds = [
            [
                at.called(f"{name}-{turn}", pace, method, backbone, size, options, _SECONDS),
                *(at.peer(f"{name}-{s}-{turn}", "lightly", "--pace_only", setup=s, **settings) for s in _SETUPS),
            ]
            for turn in range(_ROUNDS)
        ]
        own, *rivals = (max(side, key=lambda one: one["images_per_second"]) for side in zip(*rounds, strict=True))
        if any(rival["encoder_weights"] != own["encoder_weights"] for rival in rivals):
            raise CommandError(f"lightly's {backbone} has another number of weights than ours.")
        speed, *others = (side["images_per_second"] for side in (own, *rivals))
        versus = (text for other in others for text in (f"{other:,.1f}", f"{speed / other:.2f}"))
        work = f"`{backbone}`, {size} px, {batch_size}"
        row(f"`{method}`", work, f"{speed:,.1f}", *versus, f"{own['share_of_peak']:.0%}", memory_of(own, *rivals))


def every_step(at: Sitting) -> None:
    header("Method", "Step, ms", "Images/s", "Share of peak")
    for method in methods.REGISTRY:
        own = at.called(method, pace, method, None, 32, {}, 3)
        row(f"`{method}`", f"{own['step_ms']:,.0f}", f"{own['images_per_second']:,.0f}", f"{own['share_of_peak']:.0%}")
