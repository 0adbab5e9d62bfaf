"""AlexNet's convolutions (Krizhevsky et al., 2012), with batch normalisation as the self-supervised papers have it."""

import keras
from keras import layers

from keras_ssl.backbones.resnet import conv_norm_relu


def alexnet(image_size: int, width: int = 96, channels: int = 3) -> keras.Model:
    """3.8 million weights and 256 features. The first layer's stride of 4 is for images from 96 px on."""
    images = keras.Input((None, None, channels), name="images")
    x = layers.Rescaling(1 / 64, offset=-2.0, name="scale")(images)
    first_kernel, first_stride = (3, 1) if image_size < 48 else (7, 2) if image_size < 96 else (11, 4)
    plan = ((3, first_kernel, True), (8, 5, True), (12, 3, False), (12, 3, False), (8, 3, True))
    for stage, (thirds, kernel, pools) in enumerate(plan, start=1):
        x = conv_norm_relu(x, width * thirds // 3, kernel, first_stride if stage == 1 else 1, f"stage{stage}_conv")
        name = f"stage{stage}"
        x = (layers.MaxPooling2D(3, 2, "same", name=name) if pools else layers.Identity(name=name))(x)
    return keras.Model(images, layers.GlobalAveragePooling2D(name="embedding")(x), name="alexnet")
