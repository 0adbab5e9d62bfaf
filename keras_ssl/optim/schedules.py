"""Schedules. Each reads the run's progress, from 0 to 1, so that none needs to know a number of steps."""

import math
from collections.abc import Callable

DECAYS: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


def learning_rate_factor(progress: float, warmup: float, decay: str) -> float:
    """Rises linearly to one over the first `warmup` of the run, then decays to zero."""
    if progress < warmup or warmup == 1:
        # Not from zero, so that even a run of one step learns something.
        return max(progress / warmup, 0.01)
    return DECAYS[decay]((progress - warmup) / (1 - warmup))


def view_size(progress: float, image_size: int, first_scale: float, last_scale: float) -> int:
    """The side of the views: equal shares of the run at each of a few sizes, from the first scale to the last."""
    unit = max(image_size // 8, 1)
    first, last = (min(max(round(image_size * scale), 16), image_size) for scale in (first_scale, last_scale))
    stages = round(abs(last - first) / unit) + 1
    stage = min(int(progress * stages), stages - 1)
    return first + round((last - first) * stage / max(stages - 1, 1))
