"""Learning from labels: the losses, the batches and the frozen features."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_ssl import backbones, methods
from keras_ssl.backbones.embedding_head import after_frozen_layers, backbone_after_frozen_layers
from keras_ssl.errors import InputError
from keras_ssl.evaluation.collapse import diagnose, diversity
from keras_ssl.losses import unit_length
from keras_ssl.methods import ArcFace, Siamese, SimCLR, Triplet
from keras_ssl.methods.metric.sampling import ByClass
from tests import references
from tests.checkpoints import labelled_rows, summary_of
from tests.helpers import PEER_NUMBERS, pictures, small_encoder, step_logs, strategy_of

IMAGES, LABELS = pictures(24), np.arange(24) % 3
ROWS, ROW_LABELS, CENTRES = labelled_rows()
VARIANTS = [
    ("siamese", {}),
    ("siamese", {"squared_hinge": False}),
    *(("triplet", {"mining": mining}) for mining in ("semi_hard", "hard", "all")),
    ("triplet", {"mining": "hard", "soft_margin": True}),
    ("triplet", {"squared_distance": True}),
    ("supcon", {}),
    ("arcface", {}),
]


def loss_and_gradient(name, options, rows, labels):
    model = methods.get(name)(small_encoder(), classes=max(labels.max() + 1, 4), **options)
    model.build_heads(5)
    if name == "arcface" and model.recipe.classes == 4:
        model.centres.assign(CENTRES)
    rows = tf.Variable(rows, dtype="float32")
    with tf.GradientTape() as tape:
        loss, _ = model.metric_loss(unit_length(rows), tf.constant(labels, "float32"))
    return model, loss.numpy(), tape.gradient(loss, rows).numpy()


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_every_variant_matches_a_plain_loop(name, options):
    model, loss, _ = loss_and_gradient(name, options, ROWS, ROW_LABELS)
    units = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)
    assert loss == pytest.approx(references.LABELLED_LOSSES[name](model, units, ROW_LABELS), rel=1e-4)


@pytest.mark.parametrize("key", ["arcface", "supcon", "triplet all", "triplet hard"])
def test_values_and_gradients_match_pytorch_metric_learning(key):
    name, _, mining = key.partition(" ")
    _, loss, gradient = loss_and_gradient(name, {"mining": mining} if mining else {}, ROWS, ROW_LABELS)
    np.testing.assert_allclose([loss, *summary_of(gradient.ravel())], PEER_NUMBERS[key], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_no_positives_no_negatives_and_equal_embeddings_stay_finite(name, options):
    for rows, labels in itertools.product((ROWS, ROWS * 0 + 1, ROWS * 0), (np.arange(12), ROW_LABELS * 0, ROW_LABELS)):
        _, loss, gradient = loss_and_gradient(name, options, rows, labels)
        assert 0 <= loss < 100 and np.isfinite(gradient).all()


def test_batches_are_balanced_however_skewed_the_classes():
    few, many = np.repeat([0, 1, 2], [500, 20, 1]), np.arange(300) % 100
    random = np.random.default_rng(0)
    assert np.bincount(few[ByClass(few).balanced(24, random)]).tolist() == [8, 8, 8]
    assert np.unique(many[ByClass(many).balanced(24, random)], return_counts=True)[1].tolist() == [4] * 6


def test_the_studys_pairs_and_triplets_use_every_image():
    random = np.random.default_rng(0)
    classes = random.permutation(np.repeat([0, 1], [623, 288]))
    pairs, triplets = ByClass(classes).pairs(1148, random), ByClass(classes).triplets(2000, random)
    assert set(pairs.ravel()) == set(triplets.ravel()) == set(range(911))
    assert np.sum(classes[pairs[:, 0]] == classes[pairs[:, 1]]) == 574 and (pairs[:, 0] != pairs[:, 1]).all()
    anchors, positives, negatives = classes[triplets].T
    assert len(triplets) == 2000 and (anchors == positives).all() and (anchors != negatives).all()


def test_the_studys_protocols_on_known_embeddings():
    bank, images = np.eye(2)[[0, 0, 1, 1]], ByClass(np.array([0, 0, 1, 1]))
    # Right, right, among the other class, and nearer to its own class but alike to neither.
    queries, truth = np.array([[1, 0], [0, 1], [0, 1], [0.8, 0.6]]), np.array([0, 1, 0, 0])
    assert Triplet(small_encoder()).study_scores(bank, images, queries, truth) == {"triplet_accuracy": 0.75}
    expected = {"pair_accuracy": 0.625, "pair_vote_accuracy": 0.5}
    assert Siamese(small_encoder()).study_scores(bank, images, queries, truth) == expected


def on_backbone(method=Triplet, recipe="fast", replicas=1, **options):
    with strategy_of(replicas).scope():
        keras.utils.set_random_seed(0)
        backbone, options = backbones.create("resnet_mini", 16, width=4), {"batch_size": 12} | options
        encoder = method.encoder_for(backbone, method.recipes[recipe].with_options(options), pretrained=True)
        model = method(encoder, recipe, **options)
        model.compile(keras.optimizers.SGD(0.05), precision="float32")
    return backbone, model


@pytest.mark.parametrize(("recipe", "trained_stages"), [("fast", 0), ("fast", 2), ("paper", 1)])
def test_training_on_frozen_features_equals_training_through_the_frozen_layers(recipe, trained_stages, monkeypatch):
    options = {"recipe": recipe, "trained_stages": trained_stages, "views": "none", "feature_noise": 0}
    (backbone, cached), (_, direct) = on_backbone(**options), on_backbone(**options)
    before = {weight.path: weight.numpy() for weight in backbone.weights}
    plain = cached.frozen_features(IMAGES, 1).values[:, 0]
    np.testing.assert_allclose(after_frozen_layers(cached.encoder)(plain), cached.encoder(IMAGES), atol=1e-5)
    np.testing.assert_allclose(backbone_after_frozen_layers(cached.encoder)(plain), backbone(IMAGES), atol=1e-5)

    monkeypatch.setitem(vars(direct), "frozen_features", lambda *arguments: None)
    found, expected = (step_logs(model, (IMAGES, LABELS), stop_after=2) for model in (cached, direct))
    assert found == [pytest.approx(logs, rel=1e-3) for logs in expected]
    changed = {weight.path[:6] for weight in backbone.weights if (weight.numpy() != before[weight.path]).any()}
    assert changed == {f"stage{4 - number}" for number in range(trained_stages)}


def test_frozen_features_agree_on_two_replicas_and_resume(tmp_path):
    single, mirrored, resumed = (on_backbone(replicas=count, fixed_views=3)[1] for count in (1, 2, 1))
    views = single.frozen_features(IMAGES, 3).values
    assert len(np.unique(views.reshape(72, -1), axis=0)) == 72
    expected = step_logs(single, (IMAGES, LABELS), epochs=2)
    found = step_logs(mirrored, (IMAGES, LABELS), epochs=2, stop_after=1)
    mirrored.save_weights(tmp_path / "state.weights.h5")
    resumed.prepare(IMAGES.shape)
    resumed.load_weights(tmp_path / "state.weights.h5")
    found += step_logs(resumed, (IMAGES, LABELS), epochs=2, resume=True)
    assert [logs["step_loss"] for logs in found] == pytest.approx([logs["step_loss"] for logs in expected], rel=1e-3)


def test_cached_features_serve_other_seeds_and_methods_and_no_other_weights_or_views(tmp_path):
    def images_read(model):
        counts = []
        cached = model.frozen_features(IMAGES, 2, tmp_path, counts.append)
        np.testing.assert_array_equal(cached.values, model.frozen_features(IMAGES, 2).values)
        assert len(list(tmp_path.glob("features-*"))) == 1
        return sum(counts)

    (backbone, triplet), (_, siamese) = on_backbone(), on_backbone(Siamese)
    siamese.seed = 1
    assert [images_read(triplet), images_read(siamese)] == [48, 0]
    backbone.weights[0].assign(backbone.weights[0] * 2)
    assert images_read(triplet) == 48
    backbone.get_layer("scale").offset = 0.0
    assert images_read(triplet) == 48
    triplet.augment = "histology"
    assert images_read(triplet) == 48


def test_frozen_features_get_noise_and_a_rare_class_more_of_it(monkeypatch):
    model, seen = on_backbone(batch_size=24)[1], []
    batch = model.feed(IMAGES, np.repeat([0, 1], [21, 3]), None).batch_at(0, slice(None)) | {"step": 0}
    first, rest = model._trained_layers()
    monkeypatch.setitem(vars(model), "_trained_layers", lambda: [first, lambda x, training: seen.append(x) or rest(x)])
    model.batch_loss(batch)
    added = (seen[0] - first(batch["features"], training=True)).numpy()
    assert [added[batch["label"] == n].std() for n in (0, 1)] == pytest.approx([(12 / 21) ** 0.5, 2], rel=0.05)


def test_oblong_images_train_the_last_stage():
    model = on_backbone(trained_stages=1, fixed_views=2)[1]
    assert np.isfinite(step_logs(model, (pictures(24, 32)[:, :16], LABELS))[0]["loss"])


@pytest.mark.parametrize(("augment", "expected"), [("natural", [8, 3, 1]), ("histology", [8, 3, 2])])
def test_views_suit_the_data_and_a_chosen_augmentation_always_gets_one(augment, expected):
    recipe = Triplet(small_encoder(), augment=augment).recipe
    assert [recipe.fitted_to(count, 1).fixed_views for count in (150, 500, 10**5)] == expected


def test_labels_may_be_text_or_come_with_a_data_set_and_empty_ones_are_left_out():
    names, slices = np.array(["a", "b", "c"])[LABELS], tf.data.Dataset.from_tensor_slices
    forms = [
        (IMAGES, LABELS),
        (np.concatenate([IMAGES, IMAGES[:5]]), [*names, *[""] * 5]),
        (slices((IMAGES, LABELS[:, None])).batch(5),),
        (slices({"image": IMAGES, "label": names}),),
    ]
    batches = [
        on_backbone(ArcFace, views="none")[1].feed(*(*form, None)[:2], None).batch_at(3, slice(None)) for form in forms
    ]
    for batch in batches[1:]:
        np.testing.assert_equal(batch, batches[0])


@pytest.mark.parametrize(
    ("method", "labels", "message"),
    [
        (Triplet, None, "learns from labels"),
        (Triplet, LABELS[:5], "one label for each of the 24"),
        (Triplet, np.eye(3)[LABELS], "one label for each"),
        (Triplet, LABELS * 0, "two classes or more"),
        (Triplet, LABELS * np.nan, "None or NaN"),
        (SimCLR, LABELS, "learns without labels"),
    ],
)
def test_labels_that_would_train_wrongly_are_refused(method, labels, message):
    model = method(small_encoder())
    model.compile()
    with pytest.raises(InputError, match=message):
        model.fit(IMAGES, labels)


@pytest.mark.parametrize("method", [Siamese, Triplet])
def test_the_studys_recipe_trains_on_one_image_of_each_class(method):
    assert np.isfinite(step_logs(on_backbone(method, "paper")[1], (IMAGES[:2], [0, 1]))[0]["loss"])


def test_hard_mining_is_not_the_default_and_its_collapse_shows_in_the_log_and_is_named():
    assert {recipe.mining for recipe in Triplet.recipes.values()} == {"semi_hard"}
    encoder = small_encoder()
    untrained = diversity(encoder(IMAGES).numpy())
    norm = encoder.layers[2]
    norm.gamma.assign(np.zeros(8)), norm.beta.assign(np.ones(8))  # one point for every image
    (model := Triplet(encoder, mining="hard", batch_size=12)).compile(keras.optimizers.SGD(0.0), "float32")
    (logs,) = step_logs(model, (IMAGES, LABELS), stop_after=1)

    assert logs["loss"] == pytest.approx(model.recipe.margin) and logs["active_triplets"] == 1
    assert max(logs["positive_distance"], logs["negative_distance"]) < 0.01
    assert "the same embedding" in diagnose(diversity(encoder(IMAGES).numpy()), untrained, by_rank=False)
