"""Soft assignments of images to codes, and the loss between them."""

from keras import ops

from keras_ssl import replicas
from keras_ssl.typing import Tensor


def sinkhorn(logits: Tensor, rounds: int, counted: Tensor | None = None) -> Tensor:
    """Probabilities whose rows sum to one and whose columns have about equal sums (Cuturi, 2013).

    It works on logarithms, so that no temperature overflows. Only the `counted` rows affect the columns' sums.
    """
    for _ in range(rounds):
        voters = logits if counted is None else ops.where(counted[:, None], logits, -1e9)
        logits = ops.log_softmax(logits - ops.logsumexp(voters, axis=0, keepdims=True))
    return ops.exp(logits)


def soft_cross_entropy(targets: Tensor, logits: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """Over the last axis. No gradient reaches the targets."""
    return -ops.mean(weights * ops.sum(ops.stop_gradient(targets) * ops.log_softmax(logits), axis=-1))


def swapped_prediction(targets: list[Tensor], logits: list[Tensor]) -> Tensor:
    """Each view's logits against the targets of every other view that has any. Those views come first."""
    pairs = [(target, other) for a, target in enumerate(targets) for b, other in enumerate(logits) if a != b]
    return sum(soft_cross_entropy(*pair) for pair in pairs) / len(pairs)


def target_logs(targets: Tensor) -> dict[str, Tensor]:
    """The targets' entropy, and how much they tell about their image. That is zero when all are assigned alike."""
    targets = replicas.gather(targets)
    each, overall = (-ops.mean(ops.sum(p * ops.log(p + 1e-12), axis=-1)) for p in (targets, ops.mean(targets, axis=0)))
    return {"target_entropy": each, "target_information": overall - each}
