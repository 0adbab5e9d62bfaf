"""What an encoder's embedding is made of."""

import keras
import numpy as np
import pytest

from keras_ssl import backbones, methods
from keras_ssl.backbones.readout import unstandardised, with_readout
from keras_ssl.errors import InputError
from tests.helpers import pictures, small_transformer, staged_encoder


@pytest.mark.parametrize("side", [4, 12, 16])
def test_quarters_are_the_means_of_the_stage_before_the_last(side):
    backbone, images = backbones.create("resnet_mini", 32, width=4), pictures(3, 16)[:, :side, :side]
    maps = keras.Model(backbone.inputs[0], backbone.get_layer("stage3").output)(images).numpy()
    doubled, half = maps.repeat(2, axis=1).repeat(2, axis=2), maps.shape[1]
    expected = [
        doubled[:, top : top + half, left : left + half].mean((1, 2)) for top in (0, half) for left in (0, half)
    ]
    through_the_norm = np.concatenate(expected, 1) / np.sqrt(1 + 1e-5)
    np.testing.assert_allclose(with_readout(backbone, "quarters")(images), through_the_norm, atol=1e-5)


def test_a_transformer_has_no_quarters_and_mae_reads_its_tokens_whatever_came_before():
    backbone, images = small_transformer(), pictures(3, 24)
    earlier = with_readout(backbone, "quarters")
    np.testing.assert_allclose(earlier(images), backbone(images), atol=1e-4)
    tokens = keras.Model(backbone.inputs[0], backbone.get_layer("tokens").output)(images)
    np.testing.assert_allclose(methods.MAE.encoder_for(earlier, pretrained=True)(images), np.mean(tokens, 1), atol=1e-5)


@pytest.mark.parametrize("name", ["simclr", "inpainting", "split_brain"])
def test_a_finished_runs_embeddings_of_whole_images_are_standardised(name):
    method, images = methods.get(name), pictures(48, 24)
    model = method(method.encoder_for(staged_encoder()), batch_size=16, hidden_width=16)
    model.compile(precision="float32")
    model.fit(images, verbose=0)
    embeddings = model.encoder(images).numpy()
    np.testing.assert_allclose(embeddings.mean(axis=0), 0, atol=1e-3)
    assert 0.8 < embeddings.std(axis=0).max() < 1
    features = keras.Model(model.encoder.inputs[0], model.encoder.layers[-1].input)(images)
    np.testing.assert_allclose(unstandardised(model.encoder, embeddings), features, atol=1e-5)


def test_the_papers_keep_the_backbones_output():
    backbone = staged_encoder()
    assert methods.Jigsaw.encoder_for(backbone, methods.Jigsaw.recipes["paper"]) is backbone


def test_trained_weights_are_recognised_and_never_thrown_away():
    backbone = staged_encoder()
    assert methods.Triplet.encoder_for(backbone).trainable and backbone.trainable
    assert methods.CPCV2.encoder_for(backbone) is not backbone
    backbone(pictures(4), training=True)  # which moves the norms' statistics

    assert methods.Jigsaw.encoder_for(backbone) is backbone is methods.CPCV2.encoder_for(backbone)
    with pytest.raises(InputError, match="cannot take these weights"):
        methods.CMC.encoder_for(backbone)


@pytest.mark.parametrize(
    ("name", "backbone", "earlier"),
    [
        ("colorization", staged_encoder, "simclr_v2"),
        ("colorization", staged_encoder, "triplet"),
        ("dino_v2", small_transformer, "simclr_v2"),
    ],
)
def test_an_earlier_runs_head_is_dropped_by_a_method_that_would_not_train_it(name, backbone, earlier):
    bare, images = backbone(), pictures(3, 24)
    method, headed = methods.get(name), methods.get(earlier).encoder_for(bare)
    found, expected = (method.encoder_for(model, pretrained=True)(images) for model in (headed, bare))
    np.testing.assert_allclose(found, expected, atol=1e-6)
