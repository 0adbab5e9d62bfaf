"""What every registered method must do.

Tracing a step costs more than running a few, so the side that a graph is compared with runs eagerly.
"""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_ssl import backbones, methods
from keras_ssl.backbones import TRANSFORMERS
from tests import objectives, references
from tests.helpers import pictures, sweep
from tests.small_methods import (
    IMAGES,
    create,
    data_for,
    disturb,
    encoder_of,
    first_batch,
    needed_options,
    train,
    views_of,
)

every_method = pytest.mark.parametrize("name", methods.REGISTRY)
# Between them these have a teacher, a queue, negatives, split norms and labels.
some_then_all = pytest.mark.parametrize("name", sweep(methods.REGISTRY, "moco_v2", "triplet"))
both_recipes = pytest.mark.parametrize("recipe", ["fast", "paper"])


def sgd():
    # Adam, LARS and Muon would hide a gradient of the wrong size.
    return keras.optimizers.SGD(0.05)


def name_of(weight):
    return "/".join(weight.path.split("/")[-2:])


def teacher_pairs(model):
    return model.teacher.pairs() if hasattr(model, "teacher") else []


def assert_same_weights(first, second, tolerance=0.0):
    for one, other in zip(first.weights, second.weights, strict=True):
        np.testing.assert_allclose(one.numpy(), other.numpy(), atol=tolerance, rtol=tolerance, err_msg=one.path)


def assert_same_on_each_replica(model, replicas):
    for weight in model.weights:
        first, *others = model.distribute_strategy.experimental_local_results(weight.value)
        assert len(others) == replicas - 1
        for other in others:
            # Each replica computes the state for itself, and TensorFlow may round differently on each.
            np.testing.assert_allclose(first, other, rtol=0, atol=0 if weight.trainable else 1e-6, err_msg=weight.path)


@pytest.mark.parametrize("recipe", sweep(["fast", "paper"], "fast"))
@every_method
def test_loss_matches_numpy(name, recipe):
    is_whole_step = name in references.LOSSES | references.LABELLED_LOSSES
    encoder = references.dense_encoder(24) if is_whole_step else None
    model = create(name, recipe, encoder, run_eagerly=recipe == "paper")
    disturb(model)
    student = {name_of(weight): weight.numpy().astype("float64") for weight in model.trainable_weights}
    teacher = {name_of(weight): average.numpy().astype("float64") for weight, average in teacher_pairs(model)}
    views = views_of(model, batch := first_batch(model))
    if not is_whole_step:
        expected = getattr(objectives, name)(model, views, batch)
    elif model.uses_labels:
        (embeddings,) = references.embed(views or [batch["image"].numpy()], student)
        expected = references.LABELLED_LOSSES[name](model, embeddings, batch["label"].numpy())
    else:
        expected = references.LOSSES[name](model, views, student, teacher)

    assert train(model, stop_after=1)[0]["loss"] == pytest.approx(expected, rel=1e-4)


@both_recipes
@every_method
def test_gradients_reach_every_trainable_weight_and_no_other(name, recipe):
    model = create(name, recipe)
    averages = [average.value for _, average in teacher_pairs(model)]
    batch = first_batch(model) | {"progress": 0.5}  # codes are frozen at first
    with tf.GradientTape() as tape:
        tape.watch(averages)
        loss, _ = model.batch_loss(batch)
    trained, frozen = tape.gradient(loss, (model.trainable_weights, averages))

    assert {id(weight) for weight in model.encoder.trainable_weights} <= set(map(id, model.trainable_weights))
    for weight, gradient in zip(model.trainable_weights, trained, strict=True):
        assert gradient is not None and np.abs(tf.convert_to_tensor(gradient)).max() > 0, weight.path
    assert all(gradient is None for gradient in frozen)


@every_method
def test_teacher_is_the_moving_average_of_the_student(name):
    model = create(name, optimizer=sgd, run_eagerly=True)
    before = [weight.numpy() for weight, _ in teacher_pairs(model)]
    assert bool(before) == hasattr(model.recipe, "momentum")
    if before:
        assert train(model, stop_after=1)[0]["teacher_momentum"] == pytest.approx(model.recipe.momentum)
    for start, (weight, average) in zip(before, teacher_pairs(model), strict=True):
        momentum = model.recipe.momentum
        np.testing.assert_allclose(average.numpy(), momentum * start + (1 - momentum) * weight.numpy(), atol=1e-6)


@some_then_all
def test_sgd_updates_on_several_replicas_agree_with_one(name):
    disturb(single := create(name, optimizer=sgd, run_eagerly=True))
    start = single.encoder.trainable_weights[0].numpy()
    expected = train(single, stop_after=2)
    for replicas in (2, 4):
        disturb(mirrored := create(name, optimizer=sgd, replicas=replicas))
        found = train(mirrored, stop_after=2)

        # Some objectives move the encoder by less than the tolerance, so the move itself is compared too.
        one, other = (model.encoder.trainable_weights[0].numpy() - start for model in (single, mirrored))
        assert np.abs(one - other).max() < 0.01 * np.abs(one).max()
        assert found == [pytest.approx(logs, rel=1e-5, abs=1e-5) for logs in expected]
        assert_same_weights(single, mirrored, 1e-5)
        assert_same_on_each_replica(mirrored, replicas)


@some_then_all
def test_the_papers_recipe_agrees_on_one_and_two_replicas(name):
    single, mirrored = create(name, "paper", run_eagerly=True), create(name, "paper", replicas=2)
    disturb(single), disturb(mirrored)
    assert train(mirrored)[0] == pytest.approx(train(single)[0], rel=1e-4, abs=1e-5)
    assert_same_weights(single.encoder, mirrored.encoder, 1e-3)


@some_then_all
def test_stop_and_resume_equals_an_unbroken_run(name, tmp_path):
    unbroken, stopped, resumed = create(name), create(name), create(name)
    expected = train(unbroken, epochs=3)
    before = train(stopped, epochs=3, stop_after=5)  # in the middle of an epoch
    stopped.save_weights(tmp_path / "state.weights.h5")
    resumed.load_weights(tmp_path / "state.weights.h5")
    after = train(resumed, epochs=3, resume=True)

    assert [logs["step_loss"] for logs in before + after] == [logs["step_loss"] for logs in expected]
    assert_same_weights(unbroken, resumed)


@some_then_all
def test_step_in_bfloat16_or_under_xla_is_finite_and_close_to_the_plain_one(name):
    expected = train(create(name, optimizer=sgd, run_eagerly=True), stop_after=1)[0]["loss"]
    for compiling in ({"precision": "bfloat16"}, {"jit_compile": True}):
        found = train(other := create(name, **compiling))[0]["loss"]

        assert other.jit_compile == ("jit_compile" in compiling)
        assert found == pytest.approx(expected, rel=1e-4 if other.jit_compile else 0.05)
        assert other.jit_compile or found != expected
        assert all(weight.dtype == "float32" and np.isfinite(weight.numpy()).all() for weight in other.weights)


@some_then_all
def test_the_default_recipe_takes_a_step_at_224_px(name):
    method, images = methods.get(name), pictures(6, 224)
    backbone = backbones.create("vit_mini" if method.backbones == TRANSFORMERS else "resnet_mini", 224, width=8)
    encoder = method.encoder_for(backbone)
    model, start = method(encoder, batch_size=6, **needed_options(name)), encoder.trainable_weights[0].numpy()
    model.compile(precision="float32")
    model.fit(images, np.arange(6) % 2 if method.uses_labels else None, verbose=0)

    assert np.isfinite(encoder(images)).all() and not np.array_equal(encoder.trainable_weights[0].numpy(), start)


@both_recipes
@every_method
def test_config_round_trips(name, recipe):
    model = create(name, recipe)
    copy = type(model).from_config(json.loads(json.dumps(model.get_config())))
    copy.build((None, 24, 24, 3))

    assert (copy.recipe, copy.seed, copy.augment) == (model.recipe, model.seed, model.augment)
    assert [weight.shape for weight in copy.weights] == [weight.shape for weight in model.weights]


@some_then_all
def test_plain_fit_trains_the_callers_encoder_and_the_model_saves(name, tmp_path):
    encoder = encoder_of(name)
    start = encoder.predict(IMAGES, verbose=0)
    model = getattr(methods, methods.get(name).__name__)(encoder, **needed_options(name))
    model.compile()
    callbacks = [keras.callbacks.CSVLogger(tmp_path / "log.csv"), keras.callbacks.ModelCheckpoint(tmp_path / "m.keras")]
    history = model.fit(*data_for(model), epochs=3, callbacks=callbacks)

    assert len(history.history["loss"]) == 3 == len((tmp_path / "log.csv").read_text().splitlines()) - 1
    assert not np.allclose(encoder.predict(IMAGES, verbose=0), start)
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert_same_weights(model, loaded)
    np.testing.assert_allclose(loaded.predict(IMAGES, verbose=0), encoder.predict(IMAGES, verbose=0), atol=1e-6)
    assert train(loaded, epochs=2) == train(model, epochs=2)
