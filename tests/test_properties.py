"""What must hold for any input. The examples are seeded, so every run tries the same ones."""

import csv
import io
import unicodedata
from collections import deque

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as some

from keras_ssl.data.manifest import read_manifest
from keras_ssl.data.sample import Sample, spelling_key
from keras_ssl.data.splits import hold_out
from keras_ssl.errors import InputError
from keras_ssl.layers.queue import Queue
from keras_ssl.losses import cosine_distance, metric, unit_length
from keras_ssl.losses.assignment import sinkhorn
from keras_ssl.losses.distribution import covariance, koleo, redundancy, variance_shortfall
from keras_ssl.losses.similarity import in_batch_info_nce
from keras_ssl.views.augment import DRAWS_PER_VIEW, augment
from keras_ssl.views.presets import AUGMENTS, PRESETS

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30)
generators = some.integers(0, 2**32).map(np.random.default_rng)


def triplets(mining):
    def loss(first, second, labels):
        gaps, mask = metric.mine_triplets(metric.distances(unit_length(first)), labels, mining)
        return metric.mean_where(mask, tf.nn.relu(gaps + 0.2))

    return loss


LOSSES = {
    "cosine": lambda first, second, labels: cosine_distance(first, second),
    "info_nce": lambda first, second, labels: in_batch_info_nce(first, second, 0.05),
    "redundancy": lambda first, second, labels: redundancy(first, second, 0.02),
    "variance": lambda first, second, labels: variance_shortfall(first) + covariance(first),
    "koleo": lambda first, second, labels: koleo(first),
    "supcon": lambda first, second, labels: metric.supervised_contrastive(unit_length(first), labels, 0.05),
} | {mining: triplets(mining) for mining in metric.MINING}


@pytest.mark.parametrize("name", LOSSES)
@seeded
@given(generators, some.integers(2, 9), some.integers(2, 6), some.sampled_from([0, 1e-4, 1, 100]), some.booleans())
def test_a_loss_has_finite_gradients_and_ignores_the_order_of_the_rows(name, random, rows, width, size, has_copies):
    first, second = size * random.normal(size=(2, rows, width)).astype("float32")
    labels, order = random.integers(3, size=rows), random.permutation(rows)
    if has_copies:
        first[1], labels[1] = first[0], labels[0]
    with tf.GradientTape() as tape:
        tape.watch(watched := tf.constant(first))
        loss = LOSSES[name](watched, tf.constant(second), tf.constant(labels))

    assert np.isfinite(loss) and np.isfinite(tf.convert_to_tensor(tape.gradient(loss, watched))).all()
    shuffled = LOSSES[name](*(tf.constant(column[order]) for column in (first, second, labels)))
    assert float(shuffled) == pytest.approx(float(loss), rel=1e-3, abs=1e-3)


@seeded
@given(generators, some.integers(1, 9), some.integers(1, 9), some.floats(0.001, 1))
def test_sinkhorn_gives_probabilities(random, rows, codes, temperature):
    assigned = sinkhorn(tf.constant(random.uniform(-1, 1, (rows, codes)) / temperature, "float32"), 3).numpy()
    assert assigned.min() >= 0
    np.testing.assert_allclose(assigned.sum(axis=1), 1, rtol=1e-4)


specs = some.sampled_from([change(spec) for change in AUGMENTS.values() for both in PRESETS.values() for spec in both])


@seeded
@given(generators, specs, some.integers(2, 40), some.integers(2, 40), some.integers(1, 40), some.booleans())
def test_a_view_lies_in_its_image_keeps_to_the_range_and_ignores_the_other_images(
    random, spec, height, width, size, at_the_ends
):
    images, draws = random.integers(0, 256, (3, height, width, 3), np.uint8), random.random((3, DRAWS_PER_VIEW))
    draws = (draws.round() * (1 - 2**-24) if at_the_ends else draws).astype("float32")
    view, alone = (augment(tf.constant(images[:n]), spec, size, tf.constant(draws[:n])) for n in (3, 1))

    assert view.pixels.shape == (3, size, size, 3) and 0 <= np.min(view.pixels) <= np.max(view.pixels) <= 255
    assert np.min(view.boxes) > -1e-4 and (view.boxes.numpy() < np.array([height, width] * 2) + 1e-4).all()
    np.testing.assert_allclose(alone.pixels, view.pixels[:1], atol=0.05)


@seeded
@given(generators, some.integers(1, 12), some.lists(some.integers(1, 15), min_size=1, max_size=5))
def test_a_queue_holds_the_newest_rows_as_a_deque_does(random, size, batch_sizes):
    queue = Queue(size, 2, seed=0)
    expected = deque(queue.rows.numpy(), size)
    for count in batch_sizes:
        queue.push(rows := random.random((count, 2), "float32"))
        expected.extendleft(rows[::-1])
    np.testing.assert_array_equal(queue.rows.numpy(), expected)


@settings(seeded, max_examples=150)
@given(some.lists(some.tuples(some.sampled_from(["", *"aabc"]), some.sampled_from(["", *"pqrstu"]))), some.floats(0, 1))
def test_held_out_images_are_labelled_take_whole_groups_and_leave_every_class(rows, share):
    samples = [Sample(str(number), str(number), *row) for number, row in enumerate(rows)]
    mask = hold_out(samples, share)
    held, kept = ([one for one, chosen in zip(samples, side, strict=True) if chosen] for side in (mask, ~mask))
    kept = [sample for sample in kept if sample.label]

    assert {sample.label for sample in held} <= {sample.label for sample in kept}
    assert {sample.group for sample in held} & {sample.group for sample in kept} <= {""}
    assert len(held) <= len(kept)


cells = some.text("aZ07İıé ,;|\t\"'=-", min_size=1, max_size=6).map(str.strip).filter(bool)


@settings(seeded, max_examples=150)
@given(
    labels=some.lists(cells, min_size=1, max_size=5, unique_by=spelling_key),
    columns=some.permutations([" Path", "LABEL ", "note"]),
    above=some.sampled_from([[], [["Biopsies, 2026"], []]]),
    encoding=some.sampled_from(["utf-8", "utf-8-sig"]),
    delimiter=some.sampled_from(",;\t|"),
    lineterminator=some.sampled_from(["\n", "\r\n", "\r"]),
    quoting=some.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_manifest_reads_back_as_any_spreadsheet_wrote_it(
    tmp_path_factory, labels, columns, above, encoding, **dialect
):
    rows = [{" Path": f"a\\{row}{label}.png", "LABEL ": label, "note": label} for row, label in enumerate(labels)]
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "written.csv"
    csv.writer(text, **dialect).writerows([*above, columns, *([row[name] for name in columns] for row in rows), []])
    path.write_bytes(text.getvalue().encode(encoding))
    expected = [(f"a/{row}{label}.png", unicodedata.normalize("NFC", label)) for row, label in enumerate(labels)]
    assert [(sample.name, sample.label) for sample in read_manifest(str(path))] == expected


@settings(seeded, max_examples=300)
@given(some.lists(some.sampled_from([b"path", b"label", b"split", b"a", *(bytes([n]) for n in b',;"\n\r\0\xff /')])))
def test_any_manifest_gives_images_or_names_itself_in_an_error(tmp_path_factory, pieces):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(b"".join([b"path,label", *pieces]))
    try:
        assert all(sample.name for sample in read_manifest(str(path)))
    except InputError as error:
        assert str(path) in str(error)
