"""Fine-tuning through the command line, and what its models then answer through each interface."""

import csv
import io
import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.metrics import average_precision_score, jaccard_score

from export.interpreter import run_tflite
from keras_ssl.data.decode import decode
from tests.browser import assert_sound_page, text_of
from tests.helpers import ROOT, run, textured
from tests.scenes import COLOURS, overlap, scene, write_voc

SMALL = ("--weights=none", "--image_size=32", "--batch_size=8", "--precision=float32", "--set=learning_rate=0.002")
TEST = range(48, 60)


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    return write_voc(tmp_path_factory.mktemp("voc"), {"train": range(48), "test": TEST})


def finetune(task, data, out, *flags):
    output = run("trainers.finetune", f"--task={task}", f"--data={data}", f"--out={out}", *SMALL, *flags)
    return json.loads((out / "result.json").read_text()), output


def predict(folder, data, *flags):
    run("trainers.predict", f"--run={folder}", f"--data={data}", f"--out={folder}/answers.csv", *flags)
    return list(csv.DictReader((folder / "answers.csv").read_text().splitlines()))


def served(folder, voc, **more):
    """Each signature's answers for the test images."""
    subprocess.run([sys.executable, "-I", ROOT / "tests/replay.py", folder / "saved_model/1"], check=True)
    signatures = tf.saved_model.load(str(folder / "saved_model/1")).signatures
    files = [(voc / f"JPEGImages/{seed}.png").read_bytes() for seed in TEST]
    pixels = np.array([scene(seed, 64, 48)[0] for seed in TEST])
    answers = signatures["serving_default"](image_bytes=files, **more), signatures["pixels"](images=pixels, **more)
    return [{name: value.numpy() for name, value in outputs.items()} for outputs in answers]


def test_a_classifier_learns_from_a_fraction_of_the_labels_and_its_command_repeats_it(tmp_path):
    for seed in range(120):
        (folder := tmp_path / "data" / ("train", "test")[seed >= 90] / "abc"[seed % 3]).mkdir(
            parents=True, exist_ok=True
        )
        textured(seed % 3, seed).save(folder / f"{seed}.png")
    result, output = finetune(
        "classify", tmp_path / "data", out := tmp_path / "run", "--label_fraction=0.5", "--epochs=12"
    )
    assert result["accuracy"] > 0.9 and 39 <= result["training_images"] <= 42 and "validation accuracy" in output

    rows = predict(out, tmp_path / "data/test")
    assert np.mean([row["label"] == row["path"][0] for row in rows]) == result["accuracy"]
    pixels = np.array([decode(str(tmp_path / "data/test" / row["path"]), 32) for row in rows])
    confidence = run_tflite(out / "classifier.tflite", pixels).max(axis=1)
    np.testing.assert_allclose(confidence, [float(row["confidence"]) for row in rows], atol=1e-3)

    # The folder refuses any other setting, and has nothing left to train.
    command = shlex.split(text_of(out / "report.html").rpartition("To repeat this")[2])
    assert f"from step {result['steps']}" in run(*command[2:], f"--out={out}")
    assert "label_fraction is 0.5 there" in run("trainers.finetune", f"--out={out}", "--label_fraction=1", status=2)


@pytest.mark.slow
def test_several_labels_come_from_boxes_and_are_scored_by_map(voc, tmp_path):
    result, _ = finetune("classify", voc, tmp_path / "run", "--epochs=10")
    pixels = np.array([decode(f"{voc}/JPEGImages/{seed}.png", 32) for seed in TEST])
    probabilities = run_tflite(tmp_path / "run/classifier.tflite", pixels)
    truth = [np.isin([0, 1], scene(seed, 64, 48)[3]) for seed in TEST]
    assert result["map"] == pytest.approx(average_precision_score(truth, probabilities)) and result["map"] > 0.9

    expected = [";".join(np.array([*COLOURS])[row > 0.5]) for row in probabilities]
    labels = {row["path"]: row["label"] for row in predict(tmp_path / "run", voc)}
    assert [labels[f"JPEGImages/{seed}.png"] for seed in TEST] == expected and ";".join(COLOURS) in expected
    assert [label.decode() for label in served(tmp_path / "run", voc)[0]["label"]] == expected


@pytest.mark.slow
def test_a_segmenter_learns_and_every_interface_gives_its_masks(voc, tmp_path):
    result, _ = finetune("segment", voc, out := tmp_path / "run", "--epochs=12", "--set=stride_size=2")
    flags = f"--run={out}", f"--data={voc}/JPEGImages"
    run("trainers.predict", *flags, f"--out={tmp_path}/masks")
    masks = np.array([Image.open(tmp_path / f"masks/{seed}.png") for seed in TEST])
    truth = np.array([scene(seed, 64, 48)[1] for seed in TEST])
    assert result["miou"] == pytest.approx(jaccard_score(truth.ravel(), masks.ravel(), average="macro"), abs=1e-3)
    assert result["miou"] > 0.8

    from_bytes, from_pixels = served(out, voc)
    for found in (from_pixels["mask"], np.array([Image.open(io.BytesIO(png)) for png in from_bytes["mask_bytes"]])):
        assert np.mean(found == masks) > 0.995
    pixels = np.array([decode(f"{voc}/JPEGImages/{seed}.png", 32, stretch=True) for seed in TEST])
    on_device = np.argmax(tf.image.resize(run_tflite(out / "segmenter.tflite", pixels), (48, 64)), axis=-1)
    assert np.mean(on_device == masks) > 0.995
    assert "not written by this command" in run("trainers.predict", *flags, f"--out={voc}/SegmentationClass", status=2)
    assert_sound_page(out / "report.html", "Learned", "Masks", "Confusion matrix")


@pytest.mark.parametrize("has_proposals", [False, True], ids=["faster r-cnn", "fast r-cnn"])
@pytest.mark.slow
def test_a_detector_learns_and_every_interface_gives_its_boxes(has_proposals, voc, tmp_path):
    regions = [(left, top, left + 25, top + 30) for left in (3, 19, 35) for top in (2, 12)]
    lines = [f"JPEGImages/{seed}.png,{','.join(map(str, box))}" for seed in range(60) for box in regions]
    (tmp_path / "regions.csv").write_text("\n".join(["path,xmin,ymin,xmax,ymax", *lines]))
    flags = [f"--proposals={tmp_path}/regions.csv"] * has_proposals
    small = ["--set=map_width=32", "--set=proposal_count=16", "--set=first_anchor_share=0.3", "--set=anchor_count=2"]
    result, _ = finetune("detect", voc, out := tmp_path / "run", "--epochs=20", *small, *flags)
    assert result["ap50"] > 0.8 > 0.5 > result["baselines"]["untrained_detector"]["ap50"]

    rows, hits = predict(out, voc, "--confidence=0.6", *flags), []
    answers = served(out, voc, **{"proposals": tf.constant([regions] * len(TEST), "float32")} if has_proposals else {})
    for number, seed in enumerate(TEST):
        own = [row for row in rows if row["path"] == f"JPEGImages/{seed}.png"]
        found = [([float(row[name]) for name in ("xmin", "ymin", "xmax", "ymax")], row["label"]) for row in own]
        for box, label in zip(*scene(seed, 64, 48)[2:], strict=True):
            hits.append(any(overlap(box, corners) > 0.5 and name == [*COLOURS][label] for corners, name in found))
        for corners, name in found:
            for answer in answers:
                place = np.argmax([overlap(corners, box) for box in answer["boxes"][number]])
                assert overlap(corners, answer["boxes"][number, place]) > 0.9
                assert answer["labels"][number, place].decode() == name
    assert np.mean(hits) > 0.7
    assert_sound_page(out / "report.html", "Learned", "Boxes", "<b>blue")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give --task"),
        (["--task=segmnt"], "Did you mean 'segment'"),
        (["--task=classify", "--label_fraction=10"], "0.01 is 1%"),
        (["--task=detect"], "No training image has an annotation"),
    ],
)
def test_a_mistake_gets_one_line(flags, message, tmp_path):
    assert message in run("trainers.finetune", *flags, status=2, cwd=tmp_path)
