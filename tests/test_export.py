"""Exports are checked, recorded and quantised, and a bad one replaces nothing."""

import json
import shutil
import sys

import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from export import tflite
from export.agreement import agreement, shortfall
from export.check import Checker
from export.command import CommandError
from export.examples import split_for_export
from export.interpreter import run_tflite
from export.keras_file import load_encoder, save_encoder
from keras_ssl import backbones, methods
from keras_ssl.backbones.readout import calibrate
from keras_ssl.training.objective import Objective
from tests import small_methods
from tests.helpers import cosines, pictures, run, sweep
from tests.runs import CLASSES, IMAGES, VALIDATION, export, settled_encoder, write_classifier

SHRINKAGES = {"float16": 1.9, "dynamic": 3.3, "int8": 3.3}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    export(folder := write_classifier(tmp_path_factory.mktemp("run")), ["tflite"])
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    shutil.copytree(exported, tmp_path / "run")
    (tmp_path / "run/config.json").write_text(json.dumps({"data": f"{tmp_path}/run/data"}))
    return tmp_path / "run"


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def assert_exports_in_both_formats(encoder, images, folder):
    save_encoder(encoder, images.shape[1], folder)
    served, on_device = export(folder)
    assert served.check["cosine"] > 0.999
    assert cosines(run_tflite(on_device.path, images), encoder(images).numpy()).min() > 0.999


def keras_answers(folder):
    return keras.saving.load_model(folder / "classifier.keras").predict(IMAGES[VALIDATION], verbose=0)


@pytest.mark.parametrize("name", sweep(backbones.BACKBONES, "resnet_mini"))
def test_every_backbone_exports_in_both_formats(name, tmp_path):
    narrow = {"width": 12, "depth": 2, "heads": 2} if name in backbones.TRANSFORMERS else {"width": 6}
    encoder, images = backbones.create(name, 96, **narrow), pictures(4, 96)
    for layer in encoder.layers:
        layer.momentum = 0.0
    encoder(images.astype("float32"), training=True)
    assert_exports_in_both_formats(encoder, images, tmp_path)


def kind_of_encoder(name):
    """Methods that leave `adapt` alone make the same encoder of the same backbone and readout."""
    method = methods.get(name)
    is_usual = method.adapt.__func__ is Objective.adapt.__func__
    return ("resnet_mini" in method.backbones, method.recipes["fast"].readout) if is_usual else name


@pytest.mark.slow
@pytest.mark.parametrize("name", [*{kind_of_encoder(name): name for name in methods.REGISTRY}.values()])
def test_every_methods_encoder_exports_in_both_formats(name, tmp_path):
    method, images = methods.get(name), pictures(8, 32)
    if "resnet_mini" in method.backbones:
        backbone = backbones.create("resnet_mini", 32, width=6)
    else:
        backbone = backbones.create("vit_mini", 32, width=12, depth=2, heads=2)
    calibrate(encoder := method.encoder_for(backbone), images)
    assert_exports_in_both_formats(encoder, images, tmp_path)


def test_a_record_says_what_the_file_takes_and_how_it_did(exported):
    record = json.loads(text := (exported / "classifier.tflite.json").read_text())
    assert (record["classes"], record["image_size"], record["output"]) == (CLASSES, 32, "probabilities")
    assert (record["source"]["run"], record["source"]["branch"]) == ("a run", "student") and str(exported) not in text
    assert record["check"]["bytes"] == (exported / "classifier.tflite").stat().st_size
    assert (record["check"]["image_kind"], record["check"]["label_agreement"]) == ("validation and training", 1)


@pytest.mark.parametrize("quantize", sweep(SHRINKAGES, "int8"))
def test_a_quantised_file_is_smaller_and_its_scores_are_true(folder, quantize):
    before = files_in(folder)
    output = run("export.run", f"--run={folder}", f"--quantize={quantize}")
    assert before.items() < files_in(folder).items() and not (folder / "saved_model").exists()
    path, expected = folder / f"classifier_{quantize}.tflite", keras_answers(folder)
    assert path.stat().st_size < len(before["classifier.tflite"]) / SHRINKAGES[quantize]

    probabilities = run_tflite(path, IMAGES[VALIDATION])
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=0.05)
    accuracy = np.mean(probabilities.argmax(axis=1) == np.array(VALIDATION) % 3)
    assert accuracy > 0.9 and "On 82 validation and training images" in output and f"accuracy {accuracy:.1%}" in output
    embeddings = run_tflite(folder / f"encoder_{quantize}.tflite", IMAGES[VALIDATION])
    assert cosines(embeddings, expected["embedding"]).mean() > 0.999
    assert np.any(probabilities * 256 % 1), "rounded to int8, small probabilities could not be pooled"
    if quantize == "int8":
        maps = [one for one in Interpreter(str(path)).get_tensor_details() if list(one["shape"][:3]) == [1, 16, 16]]
        assert maps and all(one["dtype"] == np.int8 for one in maps)


def test_a_layer_that_int8_would_ruin_stays_in_float(tmp_path):
    # The same function, but one channel of one map is so large that it takes all of int8's range.
    encoder, factors = settled_encoder(), np.r_[1000.0, np.ones(31)]
    for weight in encoder.get_layer("stage2_block1_1_norm").trainable_weights:
        weight.assign(weight * factors)
    kernel = encoder.get_layer("stage2_block1_2").kernel
    kernel.assign(kernel / factors[:, None])
    embedding, _ = export(write_classifier(tmp_path, encoder), ["tflite"], "int8")
    assert cosines(run_tflite(embedding.path, IMAGES), encoder(IMAGES).numpy()).mean() > 0.995
    tensors = Interpreter(str(embedding.path)).get_tensor_details()
    assert any(one["dtype"] == np.float32 and list(one["shape"]) == [1, 16, 16, 32] for one in tensors)
    assert embedding.check["bytes"] < 2 * encoder.count_params()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("os.kill(os.getpid(), 9)", "converter failed"),
        ("[shutil.copy(f'{RUN}/{n}.tflite', f'{j}/model.tflite') for n, j in zip(NAMES, sys.argv[2:])]", "differs"),
    ],
)
def test_a_converter_that_crashes_or_errs_replaces_nothing(folder, monkeypatch, script, message):
    encoder = settled_encoder()
    encoder.get_layer("stem").kernel.assign(-encoder.get_layer("stem").kernel)
    before = files_in(write_classifier(folder, encoder))
    script = f"import os, shutil, sys; RUN, NAMES = {str(folder)!r}, ('encoder', 'classifier'); {script}"
    monkeypatch.setattr(tflite, "_CONVERTER", (sys.executable, "-c", script))
    with pytest.raises(CommandError, match=message):
        export(folder, ["tflite"])
    assert files_in(folder) == before


def test_a_failed_check_leaves_earlier_versions_and_quantised_files(folder, monkeypatch):
    (folder / "encoder_float16.tflite").write_text("good")
    before = files_in(folder)
    monkeypatch.setattr(Checker, "outputs_for", lambda self, pixels: mismatched(folder, pixels))
    for formats, quantize, message in ((["saved_model"], "none", "differs"), (["tflite"], "float16", "rounds least")):
        with pytest.raises(CommandError, match=message):
            export(folder, formats, quantize)
    assert files_in(folder) == before and not list((folder / "saved_model").iterdir())


def test_an_encoder_that_fails_its_check_does_not_hold_back_a_good_classifier(folder, monkeypatch):
    right = Checker.outputs_for
    monkeypatch.setattr(
        Checker,
        "outputs_for",
        lambda self, pixels: right(self, pixels) | {"embedding": mismatched(folder, pixels)["embedding"]},
    )
    with pytest.raises(CommandError, match=r"(?s)encoder_float16.tflite has .*classifier_float16.tflite passed"):
        export(folder, ["tflite"], "float16")
    assert [path.name for path in folder.glob("*_float16.tflite")] == ["classifier_float16.tflite"]


def mismatched(folder, pixels):
    return keras.saving.load_model(folder / "classifier.keras").predict(pixels[::-1], verbose=0)


def test_a_mask_that_loses_its_small_objects_is_not_good_enough():
    expected = np.tile([0.9, 0.1], (2, 20, 20, 1))
    found, expected[:, 3, 4] = expected.copy(), [0.4, 0.6]
    scores = agreement({"probabilities": found}, {"probabilities": expected}, np.array([-1, -1]), False)
    assert "label overlap of 0.000" in shortfall(scores, True)


@pytest.mark.slow
def test_mistakes_are_named_and_moved_images_can_be_given(folder, tmp_path):
    before, flags = files_in(folder), ("export.run", f"--run={folder}")
    (folder / "data").rename(tmp_path / "moved")
    assert "no longer at" in run(*flags, "--quantize=int8", status=2)
    assert "Cannot write in" in run(*flags, f"--out={folder}/labels.txt/below", status=2)
    assert "is for TFLite" in run(*flags, "--quantize=int8", "--format=saved_model", status=2)
    assert files_in(folder) == before
    assert "On 32 generated images" in run(*flags, "--format=saved_model")
    known, held, kind = split_for_export(folder, f"{tmp_path}/moved", False, None)
    assert (len({sample.name for sample in known + held}), len(known), kind) == (120, 38, "validation and training")
    assert sorted(int(sample.name.split("/")[1][:-4]) for sample in held if sample.label) == list(VALIDATION)


def test_test_images_choose_nothing_and_training_images_give_no_accuracy(folder):
    (folder / "split.csv").write_text(
        "path,label,split\n" + "".join(f"data/checks/{n}.png,checks,{'test' * (n > 9)}\n" for n in range(0, 30, 3))
    )
    known, held, kind = split_for_export(folder, f"{folder}/split.csv", True, None)
    assert sorted(sample.name for sample in known + held) == [f"data/checks/{n}.png" for n in (0, 3, 6, 9)]
    assert kind == "training" and not any(sample.label for sample in held)


def test_agreement_matches_a_plain_loop():
    random = np.random.default_rng(0)
    expected = {"embedding": random.normal(size=(40, 6)), "probabilities": random.dirichlet([1] * 3, 40)}
    found = {name: values + random.normal(size=values.shape) / 5 for name, values in expected.items()}
    truth = random.integers(-1, 3, 40)
    scores = agreement(found, expected, truth, False)

    def nearest(rows, row):
        return set(np.argsort(-cosines(rows, rows[[row] * 40]))[1:11])

    shared = [len(nearest(found["embedding"], row) & nearest(expected["embedding"], row)) / 10 for row in range(40)]
    ours, theirs = (side["probabilities"].argmax(axis=1) for side in (found, expected))
    assert scores["neighbour_agreement"] == pytest.approx(np.mean(shared)) and np.mean(shared) < 1
    assert scores["cosine"] == pytest.approx(cosines(found["embedding"], expected["embedding"]).mean())
    assert scores["label_agreement"] == sum(ours == theirs) / 40
    assert scores["accuracy"] == sum(ours == truth) / sum(truth >= 0)


@pytest.mark.parametrize(
    ("scores", "is_quantised", "problem"),
    [
        ({"largest_error": 0.1}, False, "differs"),
        ({"largest_error": np.nan}, True, "not finite"),
        ({"cosine": 0.9}, True, "cosine"),
        ({"neighbour_agreement": 0.5}, True, "neighbour"),
        ({"label_agreement": 0.95}, True, "label"),
        ({"accuracy": 0.885, "keras_accuracy": 0.9, "labelled_images": 200}, True, "loses 1.5 points"),
    ],
)
def test_each_threshold_can_fail(scores, is_quantised, problem):
    good = {"images": 200, "largest_error": 0.001, "cosine": 1.0}
    assert not shortfall(good, is_quantised) and problem in shortfall(good | scores, is_quantised)


@pytest.mark.parametrize(
    ("name", "backbone", "options"),
    [
        ("cmc", "resnet_mini", {"width": 4}),
        ("colorization", "alexnet", {"width": 6}),
        ("deepcluster", "resnet_mini", {"width": 4, "last_block": 2}),
        ("cpc_v2", "resnet_mini", {"width": 4}),
        ("jigsaw", "resnet_mini", {"width": 4}),
        ("mae", "vit_mini", {"width": 8, "depth": 1}),
        ("simclr_v2", "vit_mini", {"width": 8, "depth": 1, "patch_size": 5}),
    ],
)
@pytest.mark.slow
def test_every_kind_of_encoder_exports_for_plain_rgb_and_starts_a_later_run(name, backbone, options, tmp_path):
    method, images = methods.get(name), small_methods.IMAGES
    recipe = method.recipes["paper"].with_options({"readout": method.recipes["fast"].readout})
    encoder = method.encoder_for(backbones.create(backbone, 24, **options), recipe)
    calibrate(encoder, images)
    save_encoder(encoder, 24, tmp_path)
    expected, (written,) = encoder(images[:2]), export(tmp_path, ["tflite"])
    np.testing.assert_allclose(run_tflite(written.path, images[:2]), expected, atol=1e-3)
    assert not any(type(layer).__module__.startswith("keras_ssl") for layer in load_encoder(tmp_path)._flatten_layers())
    later = method.encoder_for(backbones.pretrained(weights=str(tmp_path)), recipe, pretrained=True)
    np.testing.assert_allclose(later(images[:2]), expected, atol=1e-5)
