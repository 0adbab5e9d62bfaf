"""Train a Keras model of your own with SimCLR, and save it. Run from the project's folder:

python examples/own_encoder.py encoder.keras
"""

import sys

import keras_ssl  # before Keras, so that it can turn TensorFlow's fast CPU kernels on

# isort: split
import keras
from sklearn.datasets import load_digits

images = load_digits().images * 15  # any array or tf.data.Dataset of pixels in 0-255

encoder = keras.Sequential(
    [
        keras.Input((None, None, 3)),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Conv2D(64, 3, use_bias=False),
        keras.layers.BatchNormalization(momentum=0.9),
        keras.layers.ReLU(),
        keras.layers.Conv2D(128, 3, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
    ]
)

method = keras_ssl.methods.SimCLR(encoder, augment="text", temperature=0.2)
method.compile()
method.fit(images, epochs=5)

encoder.save(sys.argv[1])  # trained in place, and still made of stock float32 layers
