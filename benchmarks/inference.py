"""Using an encoder: from files to output beside timm, and its scores beside scikit-learn."""

import time
from collections.abc import Callable

import numpy as np

from benchmarks.images import made_images
from benchmarks.processes import Result, header, row
from benchmarks.sitting import Sitting, memory_of

_BANK, _QUERIES, _FEATURES, _CLASSES = 50_000, 10_000, 256, 10


def inference(at: Sitting) -> None:
    few = made_images(at.out / "few", 64, (224, 224), distinct=64)
    labels = [f"{path.relative_to(few)},{number % 8}\n" for number, path in enumerate(sorted(few.rglob("*.jpg")))]
    (few / "labels.csv").write_text("".join(["path,label\n", *labels]))
    run = at.out / "resnet50"
    at.command(run.name, "trainers.run", method="triplet", data=few / "labels.csv", epochs=1, out=run)
    photos = made_images(at.out / "photos", 400, (4000, 3000), distinct=10)
    header("Command", "Images", "keras-ssl", "Tuned timm", "Ratio", "As documented", "Ratio", "Peak GB")
    for job, kind, folder in (
        ("embed", "tiles of 150 px", at.data / "kather" / "train"),
        ("predict", "tiles of 150 px", at.data / "kather" / "test"),
        ("embed", "photos of 4000×3000", photos),
    ):
        name, count = f"{job}-{folder.name}", len(list(folder.rglob("*.jpg")))
        out = at.out / f"{name}.{'npz' if job == 'embed' else 'csv'}"
        own = at.command(name, f"trainers.{job}", run=run, data=folder, precision=at.precision, out=out)
        setups = ("tuned", "documented")
        rivals = [at.peer(f"{name}-{setup}", "timm", job=job, setup=setup, data=folder) for setup in setups]
        speed, *others = (count / side["wall_seconds"] for side in (own, *rivals))
        versus = (text for other in others for text in (f"{other:.1f}", f"{speed / other:.2f}"))
        row(f"`{job}`", f"{count:,} {kind}", f"{speed:.1f}", *versus, memory_of(own, *rivals))


def scored(score: str, side: str) -> Result:
    """On made-up embeddings of CIFAR-10's shape, whose classes overlap and whose features are correlated."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer, StandardScaler

    from keras_ssl.evaluation import knn, probe

    random = np.random.default_rng(0)
    labels = random.integers(_CLASSES, size=_BANK + _QUERIES)
    points = 0.15 * random.normal(size=(_CLASSES, _FEATURES))[labels] + random.normal(size=(len(labels), _FEATURES))
    mixing = random.normal(size=(_FEATURES, _FEATURES)) * np.arange(1, _FEATURES + 1)[:, None] ** -0.5
    everything = probe.Examples((points @ mixing).astype("float32"), labels)
    bank, queries = everything.at(np.arange(_BANK)), everything.at(np.arange(_BANK, len(labels)))
    # Between unit rows, scikit-learn's Euclidean search gives the same neighbours as its cosine one, and is faster.
    vote = KNeighborsClassifier(knn.NEIGHBOURS, weights=lambda distance: np.exp(-(distance**2) / 2 / knn.TEMPERATURE))
    regression = LogisticRegression(C=probe.USUAL_STRENGTH, max_iter=300)
    ways: dict[tuple[str, str], Callable[[], float]] = {
        ("kNN", "ours"): lambda: knn.knn_accuracy(*bank, *queries),
        ("kNN", "peer"): lambda: make_pipeline(Normalizer(), vote).fit(*bank).score(*queries),
        ("probe", "ours"): lambda: probe.probe_scores(bank, queries, probe.USUAL_STRENGTH).top1,
        ("probe", "peer"): lambda: make_pipeline(StandardScaler(), regression).fit(*bank).score(*queries),
    }
    started = time.monotonic()
    return {"accuracy": ways[score, side](), "seconds": time.monotonic() - started}


def scores(at: Sitting) -> None:
    header("Score", "keras-ssl, s", "scikit-learn, s", "Ratio of speeds", "Accuracies", "Peak GB")
    for score in ("kNN", "probe"):
        own, rival = sides = [at.called(f"{score}-{side}", scored, score, side) for side in ("ours", "peer")]
        times, ratio = (f"{side['seconds']:.1f}" for side in sides), f"{rival['seconds'] / own['seconds']:.1f}"
        row(score, *times, ratio, " / ".join(f"{side['accuracy']:.1%}" for side in sides), memory_of(*sides))


def classifiers(at: Sitting) -> None:
    data = at.data / "kather"
    sides = {
        "keras-ssl `triplet`": at.command("ours", "trainers.run", method="triplet", data=data, out=at.out / "ours")
    }
    for setup in ("tuned", "documented"):
        sides[f"pytorch-metric-learning, {setup}"] = at.peer(setup, "metric_learning", setup=setup, data=data)
    header("Side", "Accuracy", "Training, s", "Whole command, s", "Peak GB")
    for name, side in sides.items():
        times = (f"{side[key]:,.0f}" for key in ("train_seconds", "wall_seconds"))
        row(name, f"{side['accuracy']:.1%}", *times, memory_of(side))
