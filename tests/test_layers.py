import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_ssl import backbones, replicas
from keras_ssl.layers.queue import Queue
from keras_ssl.layers.teacher import Teacher
from keras_ssl.layers.tuning import tuned
from keras_ssl.losses import cosine_distance, info_nce, unit_length
from tests.helpers import pictures, small_encoder, strategy_of

RANDOM = np.random.default_rng(0)


def on_replicas(strategy, function, rows):
    """Run `function` on each replica's share of `rows`, and join what they return."""
    step = tf.function(lambda: strategy.run(lambda: function(replicas.own_rows(tf.constant(rows)))), autograph=False)
    return np.concatenate(strategy.experimental_local_results(step()))


@pytest.mark.parametrize("shape", [(16, 5), (16, 3, 3, 5)])
@pytest.mark.parametrize(("groups", "replica_count"), [(1, 1), (1, 2), (4, 1), (4, 2)])
def test_batch_norm_matches_numpy(shape, groups, replica_count):
    rows, strategy = RANDOM.normal(3, 2, shape).astype("float32"), strategy_of(replica_count)
    with strategy.scope():
        layer = keras.layers.BatchNormalization(momentum=0.75, gamma_initializer="uniform", beta_initializer="uniform")
        layer.build(shape)
    with tuned(layer, "float32", groups):
        found = on_replicas(strategy, lambda x: layer(x, training=True), rows)
        frozen = layer(rows, training=False)

    parts = rows.reshape(groups, -1, 5)
    normal = (parts - parts.mean(1, keepdims=True)) / np.sqrt(parts.var(1, keepdims=True) + layer.epsilon)
    np.testing.assert_allclose(found, normal.reshape(shape) * layer.gamma.numpy() + layer.beta.numpy(), atol=1e-5)
    np.testing.assert_allclose(layer.moving_mean.numpy(), 0.25 * parts.mean((0, 1)), rtol=1e-5)
    np.testing.assert_allclose(layer.moving_variance.numpy(), 0.75 + 0.25 * parts.var(1, ddof=1).mean(0), rtol=1e-5)
    np.testing.assert_allclose(frozen, layer(rows, training=False), atol=1e-5)


def test_tuning_is_undone_even_after_an_error():
    encoder = small_encoder()
    before = encoder.get_config()
    with pytest.raises(KeyError), tuned(encoder, "bfloat16"):
        assert encoder(np.zeros((2, 8, 8, 3))).dtype == tf.bfloat16
        raise KeyError
    assert encoder.get_config() == before
    assert not any("call" in vars(layer) for layer in encoder.layers)


def test_queue_keeps_the_newest_rows_when_the_batch_does_not_divide_it():
    queue, pushed = Queue(7, 2, seed=0), RANDOM.random((4, 3, 2)).astype("float32")
    np.testing.assert_allclose(np.linalg.norm(queue.rows.numpy(), axis=1), 1, rtol=1e-6)
    for rows in pushed:
        queue.push(rows)
    np.testing.assert_array_equal(queue.rows.numpy(), np.concatenate(pushed[::-1])[:7])


def test_teacher_stands_in_without_touching_the_student():
    encoder, images = small_encoder(), RANDOM.uniform(0, 255, (4, 8, 8, 3))
    expected = encoder(images, training=True)
    teacher = Teacher(encoder, momentum=0.9, final_momentum=1.0)
    encoder.set_weights([weight + 1 for weight in encoder.get_weights()])
    changed = encoder.get_weights()
    with teacher.standing_in():
        np.testing.assert_allclose(encoder(images, training=True), expected, atol=1e-6)
    for before, after in zip(changed, encoder.get_weights(), strict=True):
        np.testing.assert_array_equal(before, after)
    assert [float(teacher.momentum_at(done)) for done in (0.0, 0.5, 1.0)] == pytest.approx([0.9, 0.95, 1.0])


def test_losses_are_finite_on_zero_rows_and_at_a_low_temperature():
    rows = tf.Variable(np.float32([[0, 0], [3, 4]]))
    with tf.GradientTape() as tape:
        unit = unit_length(rows)
        loss = info_nce(unit, -unit, unit, 1e-3) + cosine_distance(rows, rows)
    assert float(loss) == pytest.approx((np.log(3) + 2000) / 2 + 0.5)
    assert np.isfinite(tape.gradient(loss, rows)).all()


# torchvision's published weight counts, less the 1000-class layer.
@pytest.mark.parametrize(
    ("name", "weights"), [("resnet18", 11_689_512 - 513_000), ("resnet50", 25_557_032 - 2_049_000)]
)
def test_resnets_are_the_published_size(name, weights):
    assert sum(np.prod(weight.shape) for weight in backbones.create(name, 224).trainable_weights) == weights


@pytest.mark.parametrize(("size", "last_side"), [(32, 4), (64, 4), (96, 3), (224, 7)])
def test_stem_suits_the_image_size(size, last_side):
    encoder = backbones.create("resnet_mini", size, width=4, channels=1)
    stages = keras.Model(encoder.input, [encoder.get_layer("stage4").output, encoder.output])
    maps, vector = stages(np.zeros((1, size, size, 1)))
    assert (maps.shape, vector.shape) == ((1, last_side, last_side, 32), (1, 32))


def test_the_last_block_alone_is_widened():
    plain, wide = (backbones.create("resnet18", 32, width=4, last_block=factor) for factor in (1, 2))
    assert [model.output_shape[1] for model in (plain, wide)] == [32, 64]
    assert wide.get_layer("stage4_block1").output.shape[-1] == 32


def test_resnet_minis_head_start_keeps_a_patchs_commonest_patterns_through_the_first_block():
    encoder, images = backbones.create("resnet_mini", 32), pictures(8, 32).astype("float32")
    positive, negative = encoder.get_layer("stem").kernel.numpy().reshape(27, 16, 2).transpose(2, 0, 1) / 3
    np.testing.assert_allclose(positive.T @ positive, np.eye(16), atol=1e-6)
    np.testing.assert_array_equal(negative, -positive)
    patches = tf.image.extract_patches(images, [1, 3, 3, 1], [1] * 4, [1] * 4, "VALID").numpy().reshape(-1, 27)
    assert (patches @ positive).var(axis=0).sum() > 0.99 * patches.var(axis=0).sum()

    ends = [encoder.get_layer(name).output for name in ("stem_relu", "stage1_block1_2")]
    given, branch = (maps.numpy().ravel() for maps in keras.Model(encoder.input, ends)(images))
    assert np.corrcoef(given, branch)[0, 1] > 0.9
