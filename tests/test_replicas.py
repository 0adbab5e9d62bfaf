"""Several replicas: float16's loss scaling, their collectives, and the method that is per replica by definition."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_ssl import replicas
from keras_ssl.errors import InputError
from keras_ssl.training import loss_scale
from tests.small_methods import create, disturb, train


def sgd():
    return keras.optimizers.SGD(0.05, momentum=0.9)


def flat(variables):
    return np.concatenate([np.ravel(variable.numpy()) for variable in variables])


@pytest.mark.parametrize("compiling", [{}, {"jit_compile": True}, {"replicas": 2}], ids=["one", "xla", "two"])
def test_a_float16_update_has_the_size_and_direction_of_the_float32_one(compiling):
    moves = []
    for options in ({}, {"precision": "float16"} | compiling):
        disturb(model := create("simclr", optimizer=sgd, **options))
        model.loss_scale.scale.assign(256)
        start = flat(model.trainable_weights)
        train(model, stop_after=1)
        moves.append(flat(model.trainable_weights) - start)
    assert 0 < np.linalg.norm(moves[1] - moves[0]) < 0.05 * np.linalg.norm(moves[0])


def test_an_overflow_on_one_replica_skips_the_step_on_all(monkeypatch):
    monkeypatch.setattr(loss_scale, "_STEPS_TO_GROW", 2)
    model = create("simclr", replicas=2, precision="float16")
    model.loss_scale.scale.assign(64)
    batch_loss, states = model.batch_loss, []

    def overflowing_at_step_one(batch):
        loss, state = batch_loss(batch)
        # A term that is zero, with a gradient that is not finite on the second replica alone.
        is_second = replicas.own_rows(tf.constant([False, True]))[0]
        weight = tf.reduce_sum(model.trainable_weights[0].value)
        zero = weight - tf.stop_gradient(weight)
        return loss + 1e30 * (zero * tf.where(is_second & (batch["step"] == 1), 1e30, 0.0)), state

    def note(batch, logs):
        variables = [*model.trainable_weights, *model.optimizer.velocities]
        copies = [model.distribute_strategy.experimental_local_results(variable.value) for variable in variables]
        states.append([flat(of_replica) for of_replica in zip(*copies, strict=True)])

    model.batch_loss = overflowing_at_step_one
    logs = train(model, epochs=2, stop_after=4, callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=note)])

    assert [step["loss_scale"] for step in logs] == [64, 32, 32, 64]
    assert all(np.array_equal(*state) and np.isfinite(state).all() for state in states)
    assert [np.array_equal(states[step], states[step + 1]) for step in range(3)] == [True, False, False]


def test_gradients_that_no_scale_makes_finite_end_the_run():
    model = create("simclr", precision="float16")
    model.batch_loss = lambda batch: (tf.sqrt(0 * tf.reduce_sum(model.trainable_weights[0].value)), {})
    with pytest.raises(FloatingPointError, match="not finite at any loss scale"):
        train(model, epochs=20)


def test_collectives_take_no_new_keys_while_the_views_grow():
    """TensorFlow keeps a record of each key for as long as the process lives."""
    model, used = create("moco_v2", replicas=2, options={"last_scale": 1.0}), []
    table = model.distribute_strategy.extended._collective_keys._instance_key_table
    note = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: used.append(repr(table)))
    sizes = [logs["view_size"] for logs in train(model, epochs=4, callbacks=[note])]
    # An epoch's end takes a few for Keras' own metric, and each size is traced once.
    alike = [step for step in range(1, 12) if step % 3 and sizes[step] == sizes[step - 1]]
    assert len(set(sizes)) > 1 and len(alike) > 3
    assert all(used[step] == used[step - 1] for step in alike) and used[0] != used[-1]


def test_a_float16_policy_is_scaled_too_and_keras_own_scaling_is_refused():
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model = create("simclr")
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert "loss_scale" in train(model, stop_after=1)[0]
    with pytest.raises(InputError, match="inner optimizer"):
        model.compile(keras.optimizers.LossScaleOptimizer(sgd()))


def test_a_checkpoint_opens_in_another_precision(tmp_path):
    half, full = create("byol", precision="float16"), create("byol")
    half.loss_scale.scale.assign(64)
    train(half)
    half.save_weights(tmp_path / "state.weights.h5")
    full.load_weights(tmp_path / "state.weights.h5")
    assert flat(half.optimizer.velocities).any()
    np.testing.assert_array_equal(flat(full.optimizer.variables), flat(half.optimizer.variables))


def test_moco_with_more_replicas_than_groups_normalises_on_each_replica():
    """That is one process with a group for each replica, and not one with the groups that were asked for."""

    def trained(replica_count, groups):
        disturb(model := create("moco_v2", replicas=replica_count, optimizer=sgd, options={"norm_groups": groups}))
        train(model, stop_after=2)
        return flat(model.weights)

    found = trained(4, groups=2)
    np.testing.assert_allclose(found, trained(1, groups=4), atol=1e-5)
    assert not np.allclose(found, trained(1, groups=2), atol=1e-3)


@pytest.mark.parametrize("count", [1, 4])
def test_every_replicas_images_are_negatives(count):
    model = create("simclr", replicas=count)
    norm = model.projector.layers[-1]
    norm.gamma.assign(np.zeros(norm.gamma.shape)), norm.beta.assign(np.ones(norm.beta.shape))  # all alike
    assert train(model, stop_after=1)[0]["loss"] == pytest.approx(np.log(2 * model.recipe.batch_size - 1), rel=1e-5)


def test_xla_with_several_replicas_is_refused_before_the_first_step():
    with pytest.raises(InputError, match="cannot be combined with several replicas"):
        create("simclr", replicas=2, jit_compile=True)


def test_mocos_query_and_key_are_normalised_among_other_images_even_on_one_device(monkeypatch):
    model, groups = create("moco_v2"), []
    size, count = model.recipe.batch_size, model.norm_groups()

    def forward(views, *networks):
        groups.append([set(some) for some in np.split(views[0].numpy()[:, 0], count)])
        return [tf.ones((size, model.recipe.output_width))] * len(views)

    monkeypatch.setattr(model, "forward", forward)
    model.objective([tf.range(size, dtype="float32")[:, None]] * 2, {"progress": 0.0})
    assert count > 1 and max(len(queries & keys) for queries in groups[0] for keys in groups[1]) == 1
