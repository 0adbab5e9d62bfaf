"""The Python API: what `fit` takes, and how a run's length and schedules behave."""

import itertools
import platform
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_ssl.errors import InputError
from keras_ssl.methods import BYOL, MoCoV2, SimCLR
from keras_ssl.training.batches import read_images, shuffled
from tests.helpers import ROOT, pictures, small_encoder, step_logs, strategy_of

IMAGES = pictures(24, size=32)


def compiled(encoder=None, method=SimCLR, **options):
    model = method(encoder or small_encoder(), **{"batch_size": 8, "hidden_width": 16, "output_width": 8} | options)
    model.compile(precision="float32")
    return model


class Subclassed(keras.Model):
    """It has no config, and nests its batch normalisation."""

    def __init__(self, inner):
        super().__init__()
        self.inner, self.dense = inner, keras.layers.Dense(6, kernel_regularizer="l2")

    def call(self, images, training=None):
        return self.dense(self.inner(images, training=training))


@pytest.mark.parametrize(
    "form",
    [
        lambda: IMAGES.astype("float32"),
        lambda: list(IMAGES),
        lambda: tf.data.Dataset.from_tensor_slices(IMAGES),
        lambda: tf.data.Dataset.from_tensor_slices((IMAGES.astype("float32"), np.arange(24))).batch(5),
        lambda: tf.data.Dataset.from_tensor_slices({"image": IMAGES, "label": np.arange(24)}).batch(7),
    ],
)
def test_arrays_and_data_sets_give_the_same_images(form):
    np.testing.assert_array_equal(read_images(form())[0], IMAGES)


def test_grey_images_become_rgb():
    np.testing.assert_array_equal(read_images(IMAGES[..., 0])[0], IMAGES[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda: IMAGES / 255, "0-255"),
        (lambda: IMAGES - 128.0, "0-255"),
        (lambda: IMAGES * np.nan, "0-255"),
        (lambda: IMAGES[0], "one image"),
        (lambda: tf.data.Dataset.from_tensor_slices(IMAGES / 255).batch(4), "0-255"),
        (lambda: tf.data.Dataset.from_tensor_slices(IMAGES).repeat(), "repeats"),
        (lambda: IMAGES.transpose(0, 3, 1, 2), "height, width, 3"),
        (lambda: IMAGES[:1], "at least 2"),
    ],
)
def test_input_that_would_train_wrongly_is_refused(form, message):
    with pytest.raises(InputError, match=message):
        compiled().fit(form())


def test_order_is_a_function_of_seed_and_step():
    def ids(seed, first_step, count):
        taken = list(itertools.islice(shuffled(IMAGES, 7, seed).batches(first_step, strategy_of(1)), count))
        assert all(np.array_equal(batch["image"], IMAGES[batch["id"].numpy()]) for batch in taken)
        return [batch["id"].numpy().tolist() for batch in taken]

    whole = ids(0, 0, 9)
    assert ids(0, 4, 5) == whole[4:]
    assert ids(1, 0, 3) != whole[:3] != whole[3:6]
    assert len(set(np.ravel(whole[3:6]))) == 21


def test_schedules_span_the_run():
    options = {"warmup": 0.25, "learning_rate": 0.01, "first_scale": 0.5, "last_scale": 1.0}
    logs = step_logs(compiled(method=BYOL, momentum=0.9, final_momentum=1, **options), IMAGES, epochs=4)
    rates = [0.01, 1 / 3, 2 / 3, *np.linspace(1, 0, 10)[:-1]]
    assert [step["learning_rate"] for step in logs] == pytest.approx(0.01 * np.array(rates))
    assert [step["view_size"] for step in logs] == [16, 16, 16, 20, 20, 24, 24, 24, 28, 28, 32, 32]
    expected = 1 - 0.1 * (1 + np.cos(np.pi * np.arange(12) / 12)) / 2
    assert [step["teacher_momentum"] for step in logs] == pytest.approx(expected)


def test_a_finished_run_extends_with_a_new_schedule_at_full_size():
    model = compiled(first_scale=0.5, last_scale=0.75)
    first = step_logs(model, IMAGES, epochs=2)
    assert step_logs(model, IMAGES, epochs=2, resume=True) == []
    with pytest.raises(InputError, match="already trained for 6 steps"):
        model.fit(IMAGES, epochs=1, resume=True)
    more = step_logs(model, IMAGES, epochs=4, resume=True)
    assert [step["learning_rate"] for step in more] == [step["learning_rate"] for step in first]
    assert {step["view_size"] for step in more} == {32}


def test_an_unfinished_run_stretches_its_schedule_without_a_jump():
    model = compiled(warmup=0, learning_rate=1e-3)
    step_logs(model, IMAGES, epochs=2, stop_after=3)
    rates = [step["learning_rate"] for step in step_logs(model, IMAGES, epochs=3, resume=True)]
    assert rates == pytest.approx(np.linspace(5e-4, 0, 7)[:-1])


def test_any_positive_minutes_takes_a_step():
    model = compiled()
    assert len(step_logs(model, IMAGES, minutes=1e-9)) == 1
    assert model.clock.finished


def test_a_given_optimiser_keeps_its_rate():
    model = compiled()
    model.compile(keras.optimizers.Adam(0.125))
    assert {step["learning_rate"] for step in step_logs(model, IMAGES)} == {0.125}


def test_a_callback_may_schedule_a_given_optimiser_and_is_never_overruled_in_silence():
    model, halving = compiled(), [keras.callbacks.LearningRateScheduler(lambda epoch: 0.5 ** (epoch + 3))]
    with pytest.raises(InputError, match="Give compile an optimizer"):
        step_logs(model, IMAGES, epochs=2, callbacks=halving)
    model.compile("sgd")
    assert {step["learning_rate"] for step in step_logs(model, IMAGES, epochs=2, callbacks=halving)} == {1 / 8, 1 / 16}


def test_byol_boost_reaches_its_predictor_alone():
    moved = []
    for boost in (1, 3):
        model = compiled(method=BYOL, predictor_boost=boost, warmup=0)
        model.prepare(IMAGES.shape)
        kernels = [head.trainable_weights[0] for head in (model.projector, model.predictor)]
        before = [kernel.numpy() for kernel in kernels]
        step_logs(model, IMAGES, stop_after=1)
        moved.append([np.linalg.norm(kernel.numpy() - old) for kernel, old in zip(kernels, before, strict=True)])
    assert np.divide(moved[1], moved[0]) == pytest.approx([1, 3], rel=1e-3)


def test_batch_and_queue_shrink_to_the_data():
    model = compiled(method=MoCoV2, batch_size=128, norm_groups=2)
    with pytest.warns(UserWarning, match="Reduced (batch|queue)_size"):
        assert len(step_logs(model, IMAGES[:11], epochs=2)) == 2
        assert (model.recipe.batch_size, model.queue.rows.shape[0]) == (10, 5)
        step_logs(model, IMAGES)
    assert (model.recipe.batch_size, model.recipe.queue_size) == (24, 5)


@pytest.mark.parametrize("count", [2, 3, 5])
def test_moco_trains_on_a_handful_of_images(count):
    assert np.isfinite(step_logs(compiled(method=MoCoV2, recipe="paper"), IMAGES[:count])[0]["loss"])


def test_moco_trains_after_predicting():
    model = compiled(method=MoCoV2)
    model.predict(IMAGES, verbose=0)
    step_logs(model, IMAGES)
    assert model.queue.rows.shape[0] == model.recipe.queue_size < len(IMAGES)


def test_a_subclassed_encoder_is_synchronised_and_regularised_across_replicas():
    trained = []
    for replicas in (1, 2):
        with strategy_of(replicas).scope():
            model = BYOL(Subclassed(small_encoder()), batch_size=8, hidden_width=16)
            model.compile(keras.optimizers.SGD(0.1), precision="float32")
        step_logs(model, IMAGES)
        trained.append(model.encoder.get_weights())
    for single, mirrored in zip(*trained, strict=True):
        np.testing.assert_allclose(single, mirrored, atol=1e-5)


def test_a_keras_application_with_a_fixed_size_and_frozen_layers_trains():
    encoder = keras.applications.MobileNet((40, 40, 3), alpha=0.25, include_top=False, weights=None, pooling="avg")
    frozen = [encoder.get_layer(name) for name in ("conv_dw_3", "conv_dw_3_bn")]
    for layer in frozen:
        layer.trainable = False
    before = [layer.get_weights() for layer in (*frozen, encoder.get_layer("conv1"))]
    model = BYOL(encoder, batch_size=8)
    model.compile(precision="bfloat16")

    assert {step["view_size"] for step in step_logs(model, IMAGES)} == {40}
    np.testing.assert_equal([layer.get_weights() for layer in frozen], before[:2])
    assert not np.allclose(encoder.get_layer("conv1").get_weights(), before[2])


def test_an_encoder_without_a_vector_is_refused():
    with pytest.raises(InputError, match="GlobalAveragePooling2D"):
        compiled(keras.Sequential([keras.layers.Conv2D(4, 3)])).fit(IMAGES)


def test_a_loss_that_is_not_finite_stops_training():
    model = compiled(optimizer="sgd", learning_rate=1e38, warmup=0)
    with pytest.raises(FloatingPointError, match="at step"):
        model.fit(IMAGES, epochs=5, verbose=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperatur": 0.1}, "Did you mean 'temperature'"),
        ({"temperature": 0}, "temperature must be above 0"),
        ({"hidden_width": 0}, "hidden_width must be above 0"),
        ({"momentum": 1.5}, "momentum must be at most 1"),
        ({"batch_size": "big"}, "whole number"),
        ({"learning_rate": "nan"}, "must be a number"),
        ({"symmetric": "maybe"}, "true or false"),
        ({"recipe": "papr"}, "Did you mean 'paper'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        MoCoV2(small_encoder(), **options)


@pytest.mark.skipif(sys.platform != "linux" or platform.machine() != "x86_64", reason="oneDNN is for x86")
def test_importing_the_library_first_turns_the_fast_cpu_kernels_on():
    program = "import keras_ssl.layers.tuning as tuning; assert tuning.IsMklEnabled()"
    subprocess.run([sys.executable, "-c", program], env={"PYTHONPATH": str(ROOT)}, check=True, capture_output=True)
