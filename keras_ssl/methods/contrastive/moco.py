import keras

from keras_ssl.methods.contrastive.moco_v2 import MoCoRecipe, MoCoV2


@keras.saving.register_keras_serializable("keras_ssl")
class MoCo(MoCoV2):
    """Pick out a momentum teacher's key for the other view from a queue, with a linear head (He et al., 2020)."""

    recipes = {
        "fast": MoCoRecipe(hidden_layers=0),
        "paper": MoCoRecipe.published(
            learning_rate=0.03,
            weight_decay=1e-4,
            decay="constant",
            drops="0.6,0.8",
            default_epochs=200,
            views="instdisc",
            hidden_layers=0,
            temperature=0.07,
            momentum=0.999,
            queue_size=65536,
            norm_groups=8,
            symmetric=False,
        ),
    }
