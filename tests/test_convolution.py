"""The fast ways to convolve, each held to the stock layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_ssl import backbones
from keras_ssl.evaluation.embedding import Embedder
from keras_ssl.layers import winograd
from keras_ssl.layers.convolution import convolve
from keras_ssl.layers.tuning import tuned

RANDOM = np.random.default_rng(0)


def gradients(function, x, kernel):
    with tf.GradientTape() as tape:
        tape.watch([x, kernel])
        total = tf.reduce_sum(tf.sin(tf.cast(function(x, kernel), "float32")))
    return [tf.cast(gradient, "float32") for gradient in tape.gradient(total, [x, kernel])]


def unsettled(model):
    """With norms that are far from doing nothing."""
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign(RANDOM.uniform(0.3, 1.5, weight.shape) - 0.9 * (weight.name in ("beta", "moving_mean")))
    return model


@pytest.mark.parametrize("side", [(3, 4), (6, 5), (9, 16)])
@pytest.mark.parametrize(("stride", "padding"), [(1, "same"), (2, "same"), (2, "valid")])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.15)])
def test_small_map_convolution_has_the_stock_gradients(side, stride, padding, dtype, tolerance, monkeypatch):
    monkeypatch.setattr("keras_ssl.layers.convolution._WIDEST_MAPS", {4: 6})
    layer = keras.layers.Conv2D(4, (3, 2), stride, padding)
    values = [tf.cast(RANDOM.normal(0, 0.5, shape), dtype) for shape in ((2, *side, 5), (3, 2, 5, 4))]

    found = tf.function(lambda: gradients(lambda x, kernel: convolve(layer, x, kernel), *values), autograph=False)()
    expected = gradients(layer.convolution_op, *(tf.cast(value, "float32") for value in values))
    # Where bfloat16 is emulated, TensorFlow's own kernel sums in it too, and is as far off.
    for one, other, stock in zip(found, expected, gradients(layer.convolution_op, *values), strict=True):
        np.testing.assert_allclose(one, other, atol=tolerance + np.abs(stock - other).max())


def test_one_trace_of_winograds_convolution_serves_maps_of_every_shape():
    def results(function, x, kernel):
        return [function(x, kernel), *gradients(function, x, kernel)]

    kernel = tf.constant(RANDOM.normal(0, 0.3, (3, 3, 5, 4)), "float32")
    signature = [tf.TensorSpec((None, None, None, 5))]
    traced = tf.function(lambda x: results(winograd.convolve, x, kernel), signature, autograph=False)
    for shape in [(2, side, side) for side in range(1, 10)] + [(3, 2, 7), (2, 13, 1), (2, 5, 14)]:
        x = tf.constant(RANDOM.normal(size=(*shape, 5)), "float32")
        expected = results(lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"), x, kernel)
        for found, stock in zip(traced(x), expected, strict=True):
            np.testing.assert_allclose(found, stock, atol=5e-5 * np.abs(stock).max())


def test_a_network_trains_on_the_fast_path_with_the_stock_gradients():
    encoder, images = backbones.create("resnet_mini", 32), RANDOM.uniform(0, 255, (4, 24, 24, 3)).astype("float32")

    def of_weights():
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(tf.sin(encoder(images, training=False)))
        return tape.gradient(total, encoder.trainable_weights)

    with tuned(encoder, "float32"):
        traced = tf.function(of_weights, autograph=False).get_concrete_function()
    assert any("BatchMatMul" in node.type for node in traced.graph.get_operations())
    for found, stock in zip(traced(), of_weights(), strict=True):
        assert np.linalg.norm(found - stock) < 1e-3 * np.linalg.norm(stock)


class Tangled(keras.Model):
    """One convolution feeds two norms and the output, one has a bias, and one is activated before its norm."""

    def __init__(self):
        super().__init__()
        self.first, self.biased = (
            keras.layers.Conv2D(128, 3, use_bias=False),
            keras.layers.Conv2D(128, 3, padding="same"),
        )
        self.activated = keras.layers.Conv2D(128, 1, use_bias=False, activation="relu")
        self.norms = [keras.layers.BatchNormalization(scale=number > 0, center=number != 1) for number in range(4)]

    def call(self, images):
        shared = self.first(images / 255)
        x = self.norms[0](shared) * self.norms[1](shared) + shared
        return keras.ops.mean(self.norms[3](self.activated(self.norms[2](self.biased(x)))), axis=(1, 2))


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("create", [lambda: backbones.create("resnet_mini", 32), Tangled])
def test_folded_norms_give_the_stock_embeddings(create, frozen):
    encoder, images = create(), RANDOM.integers(0, 256, (5, 20, 28, 3), np.uint8)
    encoder(images.astype("float32"))
    expected = unsettled(encoder)(images.astype("float32"), training=False)
    found = Embedder(encoder, frozen=frozen)(images)
    np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())


def test_an_embedder_follows_the_weights_as_they_change():
    encoder, images = backbones.create("resnet_mini", 32), RANDOM.integers(0, 256, (2, 16, 16, 3), np.uint8)
    (embedder := Embedder(encoder))(images)
    expected = unsettled(encoder)(images.astype("float32"), training=False)
    np.testing.assert_allclose(embedder(images), expected, atol=2e-5 * np.abs(expected).max())
