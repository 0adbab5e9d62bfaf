"""What the clustering methods' recipes share."""

from dataclasses import dataclass, replace
from typing import Self

from keras_ssl.methods.rounds import RoundRecipe


@dataclass(frozen=True, kw_only=True)
class ClusterRecipe(RoundRecipe):
    round_images: int = 4096
    cluster_count: int

    def fitted_to(self, images: int, replicas: int) -> Self:
        recipe = super().fitted_to(images, replicas)
        return replace(recipe, cluster_count=min(self.cluster_count, max(recipe.round_images // 8, 2)))
