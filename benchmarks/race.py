"""Time to a good encoder, against lightly: the same images and network, and one scorer for both sides."""

from pathlib import Path

import numpy as np

from benchmarks.processes import Result, apart, header, row
from benchmarks.sitting import Sitting, memory_of
from keras_ssl.evaluation.knn import knn_accuracy

_METHODS = {
    ("cifar10", 32): ("simclr", "byol", "moco_v2", "simsiam", "barlow_twins", "swav", "dino", "vicreg"),
    ("kather", 96): ("simclr", "byol"),
}
_PEER_MINUTES, _LONG_MINUTES = 5, 30
_SHARES = (1 / 4, 1 / 3, 1 / 2, 1)
_SLACK_SECONDS = 2  # for the last step, which ends after the time is up


def seconds_to_encoder(result: Result) -> float:
    """From the start of the process to the end of the last step."""
    return result["trained_at"] - result["started_at"]


def accuracy_in(run: Path) -> float:
    """Of the embeddings in `train.npz` and `test.npz`, by the scorer that gives a run of ours its own result."""
    parts = [np.load(run / f"{part}.npz") for part in ("train", "test")]
    bank, queries = ((one["embeddings"], np.char.partition(one["paths"], "/")[:, 0]) for one in parts)
    return knn_accuracy(*bank, *queries)


def race(at: Sitting) -> None:
    def lightly(data: str, size: int, method: str, setup: str = "tuned") -> Result:
        settings = {"setup": setup, "method": method, "data": at.data / data, "image_size": size}
        result = at.peer(name := f"{data}-{method}-{setup}", "lightly", minutes=_PEER_MINUTES, **settings)
        return result | {"knn_top1": apart(accuracy_in, at.out / name)}

    def ours(data: str, size: int, method: str, seconds: float) -> Result:
        """A whole run with its own schedule, as a user with that much time would make. Start-up is part of it."""
        flags = (f"--data={at.data / data}", f"--image_size={size}", "--backbone=resnet_mini", "--set=readout=plain")
        start = at.training(f"{data}-start", *flags, extent="first_step", method="simclr")
        start_up = start["first_step_at"] - start["started_at"]
        minutes = max(seconds - start_up - _SLACK_SECONDS, 1) / 60  # on a slow machine, start-up can take it all
        return at.training(f"{data}-{method}-{seconds:.0f}s", *flags, method=method, minutes=f"{minutes:.3f}")

    entries = [(data, size, method) for (data, size), methods in _METHODS.items() for method in methods]
    rivals, tries = {}, dict[tuple[str, int, str], list[Result]]()
    header("Data", "Method", "Tuned lightly", "In, s", "keras-ssl", "In, s", "Ratio", "Peak GB, ours / lightly's")
    for entry in entries:
        rivals[entry] = rival = lightly(*entry)
        for share in _SHARES:
            tries.setdefault(entry, []).append(own := ours(*entry, share * seconds_to_encoder(rival)))
            if is_level := own["knn_top1"] >= rival["knn_top1"]:
                break
        ratio = f"{seconds_to_encoder(own) / seconds_to_encoder(rival):.2f}" if is_level else "not reached"
        sides = (
            text for side in (rival, own) for text in (f"{side['knn_top1']:.1%}", f"{seconds_to_encoder(side):.0f}")
        )
        row(entry[0], f"`{entry[2]}`", *sides, ratio, memory_of(own, rival))

    first = entries[0]
    tries[first].append(same_time := ours(*first, seconds_to_encoder(rivals[first])))
    documented = lightly(*first, "documented")
    header(f"{first[2]} on {first[0]}", "kNN", "Seconds", "Whole command, s", "Images/s", "Peak GB")
    for name, side in {"keras-ssl": same_time, "lightly, tuned": rivals[first], "as documented": documented}.items():
        figures = (seconds_to_encoder(side), side["wall_seconds"], side["images_per_second"])
        row(name, f"{side['knn_top1']:.1%}", *(f"{figure:,.0f}" for figure in figures), memory_of(side))
    shown = [entry for entry in entries if entry[0] == first[0]]
    _plot({entry[2]: (tries[entry], rivals[entry]) for entry in shown}, at.out / "race.png")


def long_run(at: Sitting) -> None:
    header("Method", "Minutes", "kNN", "Untrained", "Images/s", "Monitoring and checkpoints", "Peak GB")
    run = at.training("moco", method="moco", data=at.data / "cifar10", minutes=_LONG_MINUTES)
    scores = (f"{run[name]:.1%}" for name in ("knn_top1", "knn_top1_untrained"))
    row("`moco`", _LONG_MINUTES, *scores, f"{run['images_per_second']:,.0f}", share_between_steps(run), memory_of(run))


def share_between_steps(run: Result) -> str:
    """From building the untrained encoder for the first score, to the last checkpoint."""
    return f"{1 - run['step_seconds'] / (run['monitoring_to'] - run['monitoring_from']):.1%}"


def _plot(methods: dict[str, tuple[list[Result], Result]], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = (figure := Figure((7.5, 4), layout="constrained")).subplots()
    for number, (method, (ours, rival)) in enumerate(methods.items()):
        for runs, style, label in ((ours, "o-", method), ([rival], "x", None)):
            accuracies = [100 * run["knn_top1"] for run in runs]
            axes.plot(list(map(seconds_to_encoder, runs)), accuracies, style, color=f"C{number}", label=label)
    axes.set(title="Whole runs of keras-ssl (●) and of tuned lightly (×)", ylabel="Test kNN accuracy, %")
    axes.set(xlabel="Seconds from the command's start to its last step", xlim=(0, None))
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=100)
