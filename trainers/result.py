"""A finished run's figures, for `result.json` and in words."""

from typing import Any

from keras_ssl.evaluation.collapse import diagnose
from keras_ssl.training.clock import Clock
from trainers.callbacks import COLLAPSE_ADVICE
from trainers.inputs import some_of
from trainers.scoring import Scores, Vote


def summarise(clock: Clock, batch_size: int, vote: Vote | None, trained: Scores, untrained: Scores) -> dict[str, Any]:
    symptom = diagnose(trained.diversity, untrained.diversity)
    result: dict[str, Any] = {
        "steps": clock.steps,
        "train_seconds": clock.seconds,
        "images_per_second": clock.steps * batch_size / clock.seconds,
        "collapsed": symptom is not None,
        "collapse_symptom": symptom,
    }
    result |= trained.diversity._asdict()
    result |= {f"{name}_untrained": value for name, value in untrained.diversity._asdict().items()}
    if vote:
        result |= {
            "knn_top1": trained.knn_top1,
            "knn_top1_untrained": untrained.knn_top1,
            "knn_split": "test" if vote.queries.part == "test" else "validation",
            "knn_queries": len(vote.queries.rows),
        }
    return result


def describe(result: dict[str, Any], vote: Vote | None) -> str:
    lines = [
        f"Trained for {result['steps']:,} steps in {result['train_seconds']:.0f} s "
        f"({result['images_per_second']:,.0f} images/s).",
        f"Spread {result['spread']:.2f} and effective rank {result['effective_rank']:.0f} "
        f"(untrained: {result['spread_untrained']:.2f} and {result['effective_rank_untrained']:.0f}).",
    ]
    if vote:
        gain = 100 * (result["knn_top1"] - result["knn_top1_untrained"])
        lines.append(
            f"kNN accuracy {result['knn_top1']:.1%} on {result['knn_queries']:,} {result['knn_split']} images "
            f"(untrained: {result['knn_top1_untrained']:.1%}; {gain:+.1f} points)."
        )
        if vote.unseen_classes:
            lines.append(f"Not scored, since no training image has their label: {some_of(vote.unseen_classes)}.")
        if gain <= 0 and not result["collapsed"]:
            lines.append("That is no better than untrained. Train for longer, or try another --method.")
    else:
        lines.append("Accuracy is unknown without labels. To measure it, add a few labelled images with --test_data.")
    if result["collapsed"]:
        lines.append(f"The encoder collapsed: {result['collapse_symptom']}. Do not use it. {COLLAPSE_ADVICE}")
    return "\n".join(lines)
