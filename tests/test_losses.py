"""The shared losses, against lightly's numbers and plain loops."""

import numpy as np
import pytest
import tensorflow as tf
from keras import ops

from keras_ssl.losses import cosine_distance, info_nce, unit_length
from keras_ssl.losses.assignment import sinkhorn, swapped_prediction, target_logs
from keras_ssl.losses.distribution import covariance, koleo, redundancy, sigreg, variance_shortfall
from keras_ssl.losses.similarity import hard_info_nce, mixed_negatives
from tests.checkpoints import summary_of, view_rows
from tests.helpers import PEER_NUMBERS
from tests.objectives import balanced, unit

VIEWS, DIRECTIONS = (part.astype("float32") for part in view_rows())
SAME_IMAGE = np.tile(np.eye(12, dtype=bool), (2, 2))


def twins(z):
    first, second = unit_length(z[0]), unit_length(z[1])
    return ops.concatenate([first, second]), ops.concatenate([second, first]), ops.concatenate([first, second])


def vicreg(z):
    spread = sum(12.5 * variance_shortfall(view) + covariance(view) for view in z[:2])
    return 25 * ops.mean(ops.square(z[0] - z[1])) + spread


AS_IN_LIGHTLY = {
    "simclr": lambda z: info_nce(*twins(z), 0.2, SAME_IMAGE),
    "cosine": lambda z: cosine_distance(z[0], z[1]),
    "barlow_twins": lambda z: redundancy(z[0], z[1], 0.0051),
    "vicreg": vicreg,
    "swav": lambda z: swapped_prediction([sinkhorn(view / 0.5, 3) for view in z[:2]], z),
    "dino": lambda z: swapped_prediction([ops.softmax(4 * z[0]), ops.softmax(2 * z[1])], z),
    "koleo": lambda z: koleo(z[0]),
    "sigreg": lambda z: sum(sigreg(view, unit(DIRECTIONS)) for view in z) / 4,
}


@pytest.mark.parametrize("name", AS_IN_LIGHTLY)
def test_values_and_gradients_match_lightly(name):
    views = tf.Variable(VIEWS)
    with tf.GradientTape() as tape:
        loss = AS_IN_LIGHTLY[name](ops.unstack(views))
    found = [loss, *summary_of(tape.gradient(loss, views).numpy().ravel())]
    np.testing.assert_allclose(found, PEER_NUMBERS[f"lightly {name}"], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(("hardness", "prior"), [(0, 0), (1, 0.1), (2, 0.9)])
def test_hard_negatives_match_a_plain_loop(hardness, prior):
    queries, positives, everyone = twins(tf.constant(VIEWS))
    losses = []
    for query, positive, own in zip(queries.numpy(), positives.numpy(), SAME_IMAGE, strict=True):
        terms, twin = np.exp(everyone.numpy()[~own] @ query / 0.5), np.exp(query @ positive / 0.5)
        weighted = np.sum(terms**hardness / np.mean(terms**hardness) * terms)
        losses.append(np.log(1 + max((weighted - prior * 22 * twin) / (1 - prior), 22 * np.exp(-2)) / twin))
    found = hard_info_nce(queries, positives, everyone, 0.5, SAME_IMAGE, hardness, prior)
    assert found.numpy() == pytest.approx(np.mean(losses), rel=1e-5)


def test_mixed_negatives_come_from_the_hardest_and_hold_less_than_half_of_the_query():
    queries, past = unit(VIEWS[0]), unit(VIEWS[1])
    draws = np.array([[0.1, 0.9, 0.25], [0.6, 0.1, 0.5], [0.0, 0.6, 0.8]], "float32")
    for query, found in zip(queries, mixed_negatives(queries, past, 2, draws), strict=True):
        first, second = past[np.argsort(-past @ query)[:2]]
        expected = [0.25 * first + 0.75 * second, 0.5 * first + 0.5 * second, 0.4 * query + 0.6 * second]
        np.testing.assert_allclose(found, unit(np.array(expected)), atol=1e-6)


def test_sinkhorn_balances_at_any_temperature_and_ignores_uncounted_rows():
    scores = np.concatenate(unit(VIEWS))
    np.testing.assert_allclose(sinkhorn(scores / 0.1, 200).numpy().sum(axis=0), 48 / 5, rtol=1e-2)
    for temperature in (0.01, 1e-4):
        np.testing.assert_allclose(sinkhorn(scores / temperature, 3).numpy().sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(sinkhorn(scores, 3, np.arange(48) < 12)[:12], balanced(scores[:12]), atol=1e-6)


def test_targets_that_are_all_alike_hold_no_information():
    flat, same, varied = np.full((4, 4), 0.25), np.eye(4)[[0] * 4], np.eye(4)
    found = [[value.numpy() for value in target_logs(tf.constant(t, "float32")).values()] for t in (flat, same, varied)]
    np.testing.assert_allclose(found, [[np.log(4), 0], [0, 0], [0, np.log(4)]], atol=1e-6)
