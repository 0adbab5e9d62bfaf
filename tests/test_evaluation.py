import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, jaccard_score, top_k_accuracy_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from keras_ssl.data.cache import Images
from keras_ssl.data.sample import Box, Sample
from keras_ssl.errors import InputError
from keras_ssl.evaluation import knn, probe
from keras_ssl.evaluation.collapse import diagnose, diversity
from keras_ssl.evaluation.detection import detection_scores
from keras_ssl.evaluation.embedding import Embedder
from keras_ssl.evaluation.retrieval import clustering_agreement, retrieval_scores
from keras_ssl.evaluation.segmentation import pixel_confusion, segmentation_scores
from tests.helpers import pictures, small_encoder
from trainers.scoring import Rows, create_scorers

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(("rows", "neighbours"), [(3000, 200), (100, 10)])
def test_knn_matches_scikit_learn(rows, neighbours, monkeypatch):
    monkeypatch.setattr(knn, "_SIMILARITIES_PER_BLOCK", 70 * rows)
    classes = np.arange(rows + 500) % 5
    points, labels = RANDOM.normal(size=(len(classes), 8)) + np.eye(8)[classes], np.array(list("edcba"))[classes]
    peer = KNeighborsClassifier(neighbours, metric="cosine", weights=lambda distance: np.exp((1 - distance) / 0.1))
    expected = peer.fit(points[:rows], labels[:rows]).score(points[rows:], labels[rows:])
    assert 0.3 < expected < 0.9
    assert knn.knn_accuracy(points[:rows], labels[:rows], points[rows:], labels[rows:]) == expected


def test_diversity_of_known_shapes():
    assert diversity(np.concatenate([np.eye(16)[:6], -np.eye(16)[:6]])) == pytest.approx((1, 6))
    assert diversity(np.ones((9, 4))) == diversity(np.zeros((9, 4))) == (0, 0)


def test_both_kinds_of_collapse_are_named_and_health_is_not():
    healthy = np.abs(RANDOM.normal(size=(500, 64)))
    untrained = diversity(healthy + 2)
    assert diagnose(diversity(healthy), untrained) is None
    assert diagnose(diversity(healthy[:3]), diversity(healthy[:3] + 2)) is None
    assert "same embedding" in diagnose(diversity(healthy + 1000), untrained)
    assert "about 2 directions" in diagnose(diversity(RANDOM.normal(size=(500, 2)) @ healthy[:2]), untrained)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.02)])
def test_embedding_matches_keras_and_leaves_the_weights_alone(precision, tolerance):
    encoder, images = small_encoder(), pictures(20, size=200)
    before = encoder.get_weights()
    found = Embedder(encoder, precision)(images, np.arange(20)[::-1])
    np.testing.assert_allclose(found, encoder.predict(images, verbose=0)[::-1], atol=tolerance)
    np.testing.assert_equal(encoder.get_weights(), before)


def part(labels):
    samples = [Sample(str(number), "", label.strip()) for number, label in enumerate(labels)]
    return Images(np.zeros((len(labels), 1, 1, 3)), samples, {}, np.zeros(len(labels), "S32"))


LABELLED, BARE = "ab" * 10, " " * 20


@pytest.mark.parametrize(
    ("parts", "monitored", "final"),
    [
        ({"train": LABELLED, "val": LABELLED, "test": LABELLED}, ("train", "val"), ("train", "test")),
        ({"train": LABELLED, "test": LABELLED}, ("train", "train"), ("train", "test")),
        ({"train": LABELLED + BARE, "test": BARE}, ("train", "train"), ("train", "train")),
        ({"train": BARE, "test": LABELLED}, None, ("test", "test")),
        ({"train": "a" * 20}, None, None),
    ],
)
def test_monitoring_never_reads_test_data_and_no_image_votes_for_itself(parts, monitored, final):
    scorers = create_scorers({name: part(labels) for name, labels in parts.items()})
    for scorer, expected in zip(scorers, (monitored, final), strict=True):
        assert scorer.sample.part == "train"
        assert (scorer.vote and (scorer.vote.bank.part, scorer.vote.queries.part)) == expected
        if expected and expected[0] == expected[1]:
            assert not set(scorer.vote.bank.rows) & set(scorer.vote.queries.rows)


def test_test_classes_are_matched_by_name_and_unseen_ones_are_set_aside():
    vote = create_scorers({"train": part("abc" * 5), "test": part("zcb")})[1].vote
    assert (vote.queries.labels.tolist(), vote.unseen_classes) == (["c", "b"], ("z",))


def test_remembered_embeddings_serve_only_the_same_encoder_and_rows(tmp_path):
    encoder, counts = small_encoder(), []
    images = part(LABELLED)._replace(pixels=pictures(20), folder=tmp_path)

    def computes(rows):
        embedder = Embedder(encoder)
        on_batch, embedder.on_batch = embedder.on_batch, lambda some: counts.append(len(some)) or on_batch(some)
        counts.clear()
        found = Rows("train", images, np.array(rows)).through(embedder, remember=True)
        np.testing.assert_allclose(found, encoder(images.pixels[rows]), atol=1e-5)
        return len(rows) in counts

    assert [computes(rows) for rows in ([0, 1, 2], [0, 1, 2], [0, 1, 3])] == [True, False, True]
    for _ in range(5):
        encoder.weights[0].assign(2 * encoder.weights[0].numpy())
        assert computes([0, 1, 2])
    assert len(list(tmp_path.iterdir())) == 6


def clouds(count, classes=8, seed=0):
    random, numbers = np.random.default_rng(seed), np.arange(count) % classes
    points = (random.normal(size=(count, 40)) + 1.5 * np.eye(40)[numbers]) * np.geomspace(0.01, 100, 40) ** 0.3
    return probe.Examples(points.astype("float32"), np.array(list("hgfedcba"))[numbers])


def test_the_probe_matches_scikit_learn_and_takes_the_strength_that_validation_prefers():
    train, validation, test = clouds(160), clouds(800, seed=1), clouds(400, seed=2)
    peers = {c: make_pipeline(StandardScaler(), LogisticRegression(C=c)).fit(*train) for c in probe.STRENGTHS}
    best = max(peers, key=lambda c: peers[c].score(*validation))
    assert probe.choose_strength(train, validation) == best != probe.STRENGTHS[-1]
    top5 = top_k_accuracy_score(test.labels, peers[best].predict_proba(test.embeddings), k=5)
    assert probe.probe_scores(train, test, best) == pytest.approx((peers[best].score(*test), top5, best), abs=0.003)
    assert probe.probe_scores(clouds(40, 2), clouds(40, 2), 1).top5 is None


def test_a_share_of_the_labels_keeps_every_class_and_lies_within_a_larger_share():
    labels = np.array(["a"] * 300 + ["b"] * 100 + ["c"] * 3)
    few, more = (probe.share_of_labels(labels, share) for share in (0.01, 0.1))
    assert "".join(labels[few]) == "aaabc" and len(more) == 41 and set(few) < set(more)


def test_retrieval_matches_a_plain_loop_and_passes_over_the_querys_group(monkeypatch):
    monkeypatch.setattr(knn, "_SIMILARITIES_PER_BLOCK", 700)
    (points, labels), groups = clouds(100), np.arange(100) % 24
    labels[groups == 5], firsts, averages = "z", [], []  # a class that only its own group has
    units = points / np.linalg.norm(points, axis=1, keepdims=True)
    for query in range(100):
        others = sorted(np.flatnonzero(groups != groups[query]), key=lambda row: -units[row] @ units[query])
        hits = [labels[row] == labels[query] for row in others]
        if wanted := sum(hits):
            firsts.append(hits[0])
            averages.append(sum(sum(hits[: rank + 1]) / (rank + 1) for rank in range(wanted) if hits[rank]) / wanted)
    assert retrieval_scores(points, labels, groups) == pytest.approx((np.mean(firsts), np.mean(averages)))
    assert retrieval_scores(points, labels, labels) is None


def test_clustering_agreement_is_one_for_separate_classes_and_near_zero_by_chance():
    labels = np.arange(300) % 3
    points = np.eye(8)[labels] + RANDOM.normal(0, 0.05, (300, 8))
    assert clustering_agreement(points, labels) == 1
    assert abs(clustering_agreement(points, RANDOM.permutation(labels))) < 0.03


def test_segmentation_scores_match_scikit_learn_over_all_the_pixels_that_count():
    truth, answers = RANDOM.choice([0, 1, 3, 255], (2, 9, 7)).astype("uint8"), RANDOM.choice([0, 1, 3], (2, 9, 7))
    scores = segmentation_scores(sum(pixel_confusion(*pair, 5) for pair in zip(truth, answers, strict=True)))
    counted = truth[truth != 255], answers[truth != 255]
    assert scores["miou"] == pytest.approx(jaccard_score(*counted, average="macro"))
    assert scores["dice"] == pytest.approx(f1_score(*counted, labels=[1, 3], average="macro"))


def test_detection_scores_by_hand():
    def found(*boxes):
        corners, labels = zip(*boxes, strict=True) if boxes else ((), ())
        return np.reshape(corners, (-1, 4)), np.linspace(0.9, 0.5, len(boxes)), np.array(labels)

    left, right, far = (0, 0, 10, 10), (20, 0, 30, 10), (50, 50, 60, 60)
    truth = [[Box("a", left), Box("a", right), Box("unknown", far)], []]
    # Right, wrong, right: the precision is 1 up to a recall of a half, which 51 of the 101 points are, and then 2/3.
    scores = detection_scores("ab", truth, [found((left, "a"), (far, "a"), (right, "a")), found()])
    assert scores["ap50"] == pytest.approx((51 + 50 * 2 / 3) / 101) and list(scores["per_class"]) == ["a"]
    # An overlap of 0.72 counts at five of the ten thresholds.
    assert detection_scores("a", [truth[0][:1]], [found(((0, 0, 10, 7.2), "a"))])["ap"] == pytest.approx(0.5)
    assert detection_scores("a", truth, [found(), found()])["ap50"] == 0
    assert detection_scores("a", [[]], [found((far, "a"))])["ap50"] is None
    for kind in ("is_difficult", "is_crowd"):
        truth = [[Box("a", left), Box("a", right, **{kind: True})]]
        for boxes in ([(right, "a"), (left, "a")], [(left, "a")]):
            assert detection_scores("a", truth, [found(*boxes)])["ap50"] == pytest.approx(1)


def test_a_missing_detection_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    with pytest.raises(InputError, match=r"keras-ssl\[detection\]"):
        detection_scores(["cell"], [], [])
