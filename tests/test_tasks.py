"""What every task must do, and its loss against plain NumPy."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, log_softmax, softmax

from keras_ssl import methods, tasks
from keras_ssl.errors import InputError
from keras_ssl.views.presets import CROP_ONLY
from tests.helpers import small_encoder, small_transformer, staged_encoder, step_logs, strategy_of, sweep
from tests.scenes import overlap, scene
from tests.small_methods import disturb
from trainers.settings import choose, resolve

IMAGES, MASKS, BOXES, LABELS = zip(*(scene(seed) for seed in range(24)), strict=True)
IMAGES, MASKS = np.array(IMAGES), np.array(MASKS)
MASKS[::3, :20] = 255
REGIONS = np.array([[left, top, left + 14, top + 18] for left in (0, 4, 16) for top in (0, 6, 12)])
DETECTOR = {"map_width": 8, "hidden_width": 8, "pool_size": 2, "proposal_count": 12, "region_count": 8}
CASES = {
    "one label": ("classify", np.arange(24) % 3, {}),
    "several labels": ("classify", np.array([np.isin([0, 1], some) for some in LABELS]), {"multi_label": True}),
    "fcn": ("segment", MASKS, {"channels": 8, "stride_size": 2}),
    "faster r-cnn": ("detect", [*zip(BOXES, LABELS, strict=True)], DETECTOR),
    "fast r-cnn": ("detect", [*zip(BOXES, LABELS, [REGIONS] * 24, strict=True)], DETECTOR | {"given_proposals": True}),
}
every_case = pytest.mark.parametrize("case", CASES)
some_then_all = pytest.mark.parametrize("case", sweep(CASES, "fcn"))


def create(case, recipe="fast", replicas=1, encoder=staged_encoder, options=None, sgd=True, **compiling):
    task, targets, small = CASES[case]
    with strategy_of(replicas).scope():
        kind = tasks.get(task)
        model = kind(kind.encoder_for(encoder()), recipe, "histology", 3, **{"batch_size": 8} | small | (options or {}))
        model.compile(keras.optimizers.SGD(0.05) if sgd else None, **{"precision": "float32"} | compiling)
    model.feed(IMAGES, targets, None)
    disturb(model)
    return model


def train(case, model, **fit):
    return step_logs(model, (IMAGES, CASES[case][1]), **fit)


def first_batch(case, model):
    batch = next(model.feed(IMAGES, CASES[case][1], None).batches(0, strategy_of(1)))
    return batch | {"step": 0, "view_size": model.view_size(32, 0.0)}


def flat(model):
    return np.concatenate([np.ravel(weight.numpy()) for weight in model.weights])


@pytest.mark.parametrize("case", ["one label", "several labels"])
def test_a_classifiers_loss_matches_numpy(case):
    batch = first_batch(case, model := create(case))
    kernel, bias = model.head.get_weights()
    logits, truth = model.encoder(model.make_views(batch)[0], training=True).numpy() @ kernel + bias, batch["label"]
    if case == "one label":
        logs = log_softmax(logits, axis=1)
        expected = -np.mean(0.95 * logs[np.arange(8), truth] + 0.05 * logs.mean(axis=1))
    else:
        expected = -np.log(np.where(truth, expit(logits), 1 - expit(logits))).sum() / 8
    assert train(case, model, stop_after=1)[0]["loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_classifier_ends_with_the_statistics_of_its_unaugmented_training_images(replicas):
    with strategy_of(replicas).scope():
        frozen, trained = keras.layers.BatchNormalization(trainable=False, epsilon=3), keras.layers.BatchNormalization()
        encoder = keras.Sequential([keras.Input((None, None, 3)), frozen, trained, keras.layers.GlobalMaxPooling2D()])
        model = tasks.Classifier(encoder, batch_size=4)
        model.compile(precision="float32")
    model.fit(IMAGES, model.targets(np.arange(24) % 3, IMAGES.shape)._replace(rows=np.arange(8)), epochs=1, verbose=0)
    pixels = IMAGES[:8].reshape(-1, 3) / 2  # as the frozen layer leaves them
    np.testing.assert_allclose(trained.moving_mean.numpy(), pixels.mean(axis=0), rtol=1e-4)
    np.testing.assert_allclose(trained.moving_variance.numpy(), pixels.var(axis=0, ddof=1), rtol=1e-3)
    assert not frozen.moving_mean.numpy().any()


@pytest.mark.parametrize("options", [{}, {"channels": 0, "dice_weight": 0}], ids=["fast", "fcn-8s"])
def test_a_segmenters_loss_matches_numpy_and_passes_over_255(options):
    model = create("fcn", options=options)
    model.view_specs = lambda: [replace(CROP_ONLY, area=(1, 1), flip_probability=0)]
    batch = first_batch("fcn", model)
    truth = batch["mask"].numpy()
    found = model.network()(batch["image"], training=True)["probabilities"].numpy()[truth != 255]
    truth = truth[truth != 255]
    dice = [2 * found[truth == one, one].sum() / (found[:, one].sum() + np.sum(truth == one)) for one in range(3)]
    expected = -np.log(found[np.arange(len(truth)), truth]).mean() + model.recipe.dice_weight * (1 - np.mean(dice))
    assert len(truth) < batch["mask"].numpy().size
    assert train("fcn", model, stop_after=1)[0]["loss"] == pytest.approx(expected, rel=1e-3)


def smooth_l1(offsets, box, origin):
    (centre, sides), (start, units) = (((one[:2] + one[2:]) / 2, one[2:] - one[:2]) for one in (box, origin))
    wanted = np.concatenate([((centre - start) / units)[::-1] / 0.1, np.log(sides / units)[::-1] / 0.2])
    return sum(error**2 / 2 if error < 1 else error - 0.5 for error in np.abs(offsets - wanted))


def test_both_stages_of_a_detectors_loss_match_plain_loops():
    """With so few anchors and regions that all of them are sampled."""
    options = {"anchor_count": 1, "first_anchor_share": 0.5, "region_count": 64, "positive_share": 1}
    model = create("faster r-cnn", options=options)
    model.proposals.anchors = anchors = model.proposals.anchors[::2]
    random, batch = np.random.default_rng(0), {"image": np.zeros((1, 1)), "step": 0}
    boxes, labels = np.array([[1, 2, 15, 20], [17, 8, 30, 30], [0, 0, 0, 0]], "float32"), np.array([2, 1, 0], "int32")
    guesses, errors = random.normal(size=(len(anchors), 5)).astype("float32"), []
    overlaps = np.array([[overlap(anchor, box) for box in boxes[:2]] for anchor in anchors])
    for anchor, guess, own in zip(anchors, guesses, overlaps, strict=True):
        if own.max() >= 0.7 or np.any(own > 0.999 * overlaps.max(axis=0)):
            errors.append(-np.log(expit(guess[0])) + smooth_l1(guess[1:], boxes[own.argmax()], anchor))
        elif own.max() < 0.3:
            errors.append(-np.log(1 - expit(guess[0])))
    targets = tf.constant(boxes[None]), tf.constant(labels[None]), batch
    found = model._anchor_loss(tf.constant(guesses[None]), *targets)
    assert float(found) == pytest.approx(np.mean(errors), rel=1e-4)

    maps = tf.constant(random.normal(size=(1, 16, 16, 8)), "float32")
    regions, errors = np.concatenate([REGIONS, boxes]).astype("float32"), []
    logits, offsets = (one.numpy()[0] for one in model.region_head(model.pooling(maps, tf.constant(regions[None]))))
    for region, scores, moves in zip(regions[:-1], softmax(logits, axis=1), offsets, strict=False):
        own = [overlap(region, box) for box in boxes]
        label = labels[np.argmax(own)] if max(own) >= 0.5 else 0
        misplacement = smooth_l1(moves[4 * label - 4 : 4 * label], boxes[np.argmax(own)], region) if label else 0
        errors.append(misplacement - np.log(scores[label]))
    found = model._region_loss(maps, tf.constant(regions[None]), *targets)
    assert float(found) == pytest.approx(np.mean(errors), rel=1e-4)


@every_case
def test_gradients_reach_every_trainable_weight(case):
    batch = first_batch(case, model := create(case, "paper"))
    with tf.GradientTape() as tape:
        loss, _ = model.batch_loss(batch)
    assert {id(weight) for weight in model.encoder.trainable_weights} < set(map(id, model.trainable_weights))
    for weight, gradient in zip(model.trainable_weights, tape.gradient(loss, model.trainable_weights), strict=True):
        assert 0 < np.abs(gradient).max() < np.inf, weight.path


@some_then_all
@pytest.mark.parametrize("replicas", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_sgd_updates_on_several_replicas_agree_with_one(case, replicas):
    single, mirrored = create(case, run_eagerly=True), create(case, replicas=replicas)
    expected, found = train(case, single, stop_after=2), train(case, mirrored, stop_after=2)
    assert found == [pytest.approx(logs, rel=1e-5, abs=1e-5) for logs in expected]
    np.testing.assert_allclose(flat(mirrored), flat(single), atol=1e-5, rtol=1e-5)


@some_then_all
def test_a_saved_model_resumes_as_an_unbroken_run(case, tmp_path):
    unbroken, stopped = create(case, sgd=False), create(case, sgd=False)
    train(case, unbroken, epochs=2), train(case, stopped, epochs=2, stop_after=4)
    stopped.save(tmp_path / "task.keras")
    train(case, resumed := keras.saving.load_model(tmp_path / "task.keras"), epochs=2, resume=True)
    np.testing.assert_array_equal(flat(resumed), flat(unbroken))


@some_then_all
@pytest.mark.parametrize("compiling", [{"precision": "bfloat16"}, {"jit_compile": True}], ids=["bfloat16", "xla"])
def test_a_step_in_bfloat16_or_under_xla_is_close_to_the_plain_one(case, compiling):
    ways = {"run_eagerly": True}, compiling
    expected, found = (train(case, create(case, **how), stop_after=1)[0]["loss"] for how in ways)
    assert found == pytest.approx(expected, rel=1e-4 if "jit_compile" in compiling else 0.15)


@pytest.mark.parametrize(("case", "output"), [("fcn", "probabilities"), ("faster r-cnn", "scores")])
@pytest.mark.parametrize(
    "encoder", [small_transformer, lambda: methods.SplitBrain.encoder_for(staged_encoder())], ids=["vit", "halves"]
)
def test_encoders_without_stages_serve_too_and_the_network_saves(case, output, encoder, tmp_path):
    train(case, model := create(case, encoder=encoder), stop_after=1)
    model.network().save(tmp_path / "network.keras")
    found = keras.saving.load_model(tmp_path / "network.keras")(IMAGES[:2])
    np.testing.assert_allclose(found[output], model(IMAGES[:2])[output], atol=1e-6)


@pytest.mark.parametrize("replicas", [3, 8])
def test_the_default_batch_suits_any_number_of_replicas(replicas):
    chosen = choose({}, {"method": "detect", "data": "voc", "options": {}})
    chosen |= {"backbone": "", "image_size": 32, "data_fingerprint": "", "strategy": "", "tpu": None}
    assert resolve(chosen | {"replicas": replicas}, 100).batch_size == 2 * replicas


@pytest.mark.parametrize(
    ("task", "targets", "message"),
    [
        ("classify", ["cat"] * 24, "class number from 0"),
        ("classify", None, "learns from labels"),
        ("segment", MASKS[:, :8], r"masks of shape \[24, 32, 32\]"),
        ("segment", 255 * (MASKS == 1), "masks // 255"),
        ("segment", MASKS, "reads the encoder's feature maps"),
        ("detect", [([[5, 5, 5, 9]], [0])] * 24, "no area"),
        ("detect", [([], [])] * 24, "No training image has a box"),
    ],
)
def test_targets_that_do_not_fit_are_refused(task, targets, message):
    (model := tasks.get(task)(small_encoder())).compile()
    with pytest.raises(InputError, match=message):
        model.fit(IMAGES, targets)
