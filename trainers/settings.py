"""A run's settings: the flags that were given, then those of the run being resumed, then defaults."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from export.command import say
from keras_ssl import methods
from keras_ssl.data.decode import typical_side
from keras_ssl.data.sample import Sample
from keras_ssl.data.sources import DEMO
from keras_ssl.training.recipe import Recipe
from trainers.strategy import has_gpu

_MOST_PER_REPLICA = 256
_FEWEST_STEPS = 500


@dataclass(frozen=True)
class Settings:
    """What `config.json` holds."""

    method: str
    data: str
    test_data: str | None
    data_fingerprint: str
    backbone: str
    image_size: int
    recipe: str
    augment: str
    seed: int
    epochs: int | None
    minutes: float | None
    batch_size: int
    strategy: str
    replicas: int
    precision: str
    options: dict[str, Any]

    def describe(self) -> str:
        length = f"{self.epochs} epochs" if self.epochs else f"{self.minutes:g} minutes"
        devices = f"{self.replicas} {'GPU' if has_gpu() else 'CPU'} replica{'s' * (self.replicas > 1)}"
        options = ", ".join(f"{name}={value}" for name, value in self.options.items())
        return (
            f"Training {self.method} on {self.backbone} at {self.image_size} px for {length}: "
            f"{self.augment} augmentation, {self.precision}, {devices}, seed {self.seed}.\n"
            f"Recipe {self.recipe}: {options}."
        )


def choose(stored: dict[str, Any], requested: dict[str, Any]) -> dict[str, Any]:
    """Every setting that can be chosen before the data is read."""
    # Each of these pairs is one choice: giving either flag drops both stored values.
    for pair in ({"epochs", "minutes"}, {"strategy", "replicas"}):
        if pair & set(requested):
            stored = {name: value for name, value in stored.items() if name not in pair}
    defaults = {"data": DEMO, "recipe": "fast", "seed": 0, "strategy": "auto", "precision": "auto"}
    chosen = dict.fromkeys(("test_data", "epochs", "minutes", "replicas")) | defaults | stored | requested
    chosen["options"] = stored.get("options", {}) | requested["options"]
    if chosen["data"] == DEMO:
        # A first look: a few hundred small steps, which a laptop takes within three minutes.
        chosen.setdefault("augment", "text")
        chosen["options"].setdefault("batch_size", 64)
        if not chosen["minutes"] and not chosen["epochs"]:
            chosen["epochs"] = 5
    chosen.setdefault("augment", "natural")
    chosen.setdefault("backbone", "resnet18" if has_gpu() else "resnet_mini")
    return chosen


def default_image_size(train: list[Sample]) -> int:
    largest = 224 if has_gpu() else 96
    return min(max(typical_side(train) or largest, 16), largest)


def recipe_for(chosen: dict[str, Any]) -> Recipe:
    return methods.get(chosen["method"]).get_recipe(chosen["recipe"]).with_options(chosen["options"])


def resolve(chosen: dict[str, Any], images: int) -> Settings:
    """Fit the recipe and the length to the number of training images, and say what had to shrink."""
    recipe = asked = recipe_for(chosen)
    if "batch_size" not in chosen["options"]:
        # The papers' batches were spread over dozens of accelerators.
        batch_size = min(recipe.batch_size, _MOST_PER_REPLICA * chosen["replicas"])
        recipe = recipe.with_options({"batch_size": batch_size - batch_size % chosen["replicas"]})
    recipe = recipe.fitted_to(images, chosen["replicas"])
    for change in recipe.reductions_from(asked):
        say(f"{change}, to suit {images:,} images and this machine.")
    epochs = chosen["epochs"]
    if not epochs and not chosen["minutes"]:
        enough_steps = math.ceil(_FEWEST_STEPS / (images // recipe.batch_size))
        epochs = recipe.default_epochs or max(100 if has_gpu() else 10, enough_steps)
    final: dict[str, Any] = chosen | {
        "epochs": epochs,
        "batch_size": recipe.batch_size,
        "options": dataclasses.asdict(recipe),
    }
    return Settings(**{field.name: final[field.name] for field in dataclasses.fields(Settings)})
