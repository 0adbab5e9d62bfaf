"""From labelled images to predictions, each command in its own process."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from export.interpreter import run_tflite
from export.keras_file import save_encoder
from keras_ssl import backbones
from keras_ssl.data.decode import decode
from tests.helpers import assert_interfaces_agree, run, textured

CLASSES = ["007", "checks", "stripes $é"]


def read_table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Twelve patients, with a blank tile, a row without a label and a test class that training lacks."""
    home = tmp_path_factory.mktemp("lab")
    (home / "images").mkdir()
    rows = [f"images/{n}.png,{CLASSES[n % 3]},patient{n // 6},{'test' * (n >= 60)}" for n in range(72)]
    rows += ["images/72.png,,patient0,", "images/73.png,rare,patient11,test", "images/white.png,007,patient1,"]
    for number in range(74):
        textured(number % 3, number).save(home / "images" / f"{number}.png")
    Image.new("RGB", (32, 32), "white").save(home / "images" / "white.png")
    (home / "labels.csv").write_text("\n".join(["path,label,group,split", *rows]), "utf-8")
    save_encoder(backbones.create("resnet_mini", 32, width=8), 32, home / "earlier")
    return home


@pytest.fixture(scope="module")
def finished(lab):
    flags = ("--data=labels.csv", "--weights=earlier", "--augment=histology", "--epochs=40", "--folds=2")
    output = run("trainers.run", "--method=triplet", *flags, "--batch_size=24", "--precision=float32", cwd=lab)
    return lab / "runs" / "triplet-labels", output


def test_a_classifier_learns_and_reports_honest_scores(finished):
    folder, output = finished
    for expected in ("Left out 1 without a label: images/72.png", "their label: rare", "Fold 2 of 2", "sensitivity"):
        assert expected in output
    assert "Leakage" not in output
    result = json.loads((folder / "result.json").read_text(), parse_constant=pytest.fail)
    assert (result["classes"], result["accuracy_split"], result["images"], result["groups"]) == (CLASSES, "test", 12, 2)
    assert result["leakage_checked"] and result["calibrated"] and not result["collapsed"]
    assert result["accuracy"] > 0.9 > result["baselines"]["colour_histogram"]["accuracy"]
    assert result["cross_validation"]["images"] == 61 and result["cross_validation"]["accuracy"] > 0.9
    assert result["study"]["triplet_accuracy"] > 0.9
    assert "positive_distance" in (folder / "metrics.jsonl").read_text()
    assert Image.open(folder / "stages.png").width > 1500


def test_predict_the_score_and_every_export_agree(finished, lab, tmp_path):
    folder = finished[0]
    run("trainers.predict", f"--run={folder}", f"--data={lab}/images", f"--out={tmp_path}/answers.csv")
    rows = read_table(tmp_path / "answers.csv")
    labels, confidences = [row["label"] for row in rows], [float(row["confidence"]) for row in rows]
    answers = {row["path"]: row["label"] for row in rows}
    accuracy = np.mean([answers[f"{number}.png"] == CLASSES[number % 3] for number in range(60, 72)])
    assert len(rows) == 75 and accuracy == json.loads((folder / "result.json").read_text())["accuracy"]

    assert_interfaces_agree(folder, lab / "images", tmp_path)
    served = np.load(tmp_path / "found-answers.npz")
    assert served["label"].tolist() == labels
    pixels = np.array([decode(str(lab / "images" / row["path"]), 32) for row in rows])
    names = np.array((folder / "labels.txt").read_text("utf-8").splitlines())
    for probabilities in (served["probabilities"], run_tflite(folder / "classifier.tflite", pixels)):
        assert names[probabilities.argmax(axis=1)].tolist() == labels
        np.testing.assert_allclose(probabilities.max(axis=1), confidences, atol=1e-3)


def test_neighbours_are_training_images_of_other_patients(finished, tmp_path):
    run("trainers.embed", f"--run={finished[0]}", "--neighbours=3", f"--out={tmp_path}/all.npz")
    rows = [row for row in read_table(tmp_path / "all.neighbours.csv") if row["path"] == "images/1.png"]
    assert [(row["rank"], row["label"]) for row in rows] == [("1", "checks"), ("2", "checks"), ("3", "checks")]
    assert all(6 <= int(row["neighbour"][7:-4]) < 60 for row in rows)
    assert np.load(tmp_path / "all.npz")["neighbour_paths"][1].tolist() == [row["neighbour"] for row in rows]


def test_changed_labels_are_not_resumed_and_labels_are_not_overwritten(finished, lab, tmp_path):
    copy = shutil.copytree(finished[0], tmp_path / "run")
    (lab / "changed.csv").write_text(
        (lab / "labels.csv").read_text("utf-8").replace("/1.png,checks", "/1.png,007"), "utf-8"
    )
    assert "were relabelled" in run("trainers.run", f"--out={copy}", "--data=changed.csv", status=2, cwd=lab)
    flags = (f"--run={copy}", "--data=images", "--out=labels.csv")
    assert "was not written by this command" in run("trainers.predict", *flags, status=2, cwd=lab)


@pytest.mark.slow
def test_weights_that_saw_the_scored_images_are_named(finished, lab, tmp_path):
    flags = ("--method=arcface", "--data=labels.csv", f"--weights={finished[0]}", "--epochs=1", "--folds=2")
    trained_on = 61 - len(json.loads((finished[0] / "validation_images.json").read_text())["paths"])
    assert 48 <= trained_on <= 55, "one or two patients of six images were held out"
    assert f"had the labels of {trained_on} scored images" in run("trainers.run", *flags, f"--out={tmp_path}", cwd=lab)
    assert not json.loads((tmp_path / "result.json").read_text())["leakage_checked"]


@pytest.mark.slow
def test_a_student_learns_its_teachers_answers_from_unlabelled_images(finished, lab, tmp_path):
    rows = [f"{lab}/images/{n}.png,{CLASSES[n % 3] * (n >= 60)},{'test' * (n >= 60)}" for n in range(72)]
    (tmp_path / "bare.csv").write_text("\n".join(["path,label,split", *rows]), "utf-8")
    flags = ("--task=classify", "--data=bare.csv", f"--teacher={finished[0]}", "--weights=none", "--out=run")
    assert "its teacher's --image_size" in run("trainers.finetune", *flags, "--image_size=16", status=2, cwd=tmp_path)
    more = ("--epochs=20", "--batch_size=12", "--set=learning_rate=0.003", "--precision=float32")
    assert "on mobilenet_v3_small at 32 px" in run("trainers.finetune", *flags, *more, cwd=tmp_path)
    teacher, student = (json.loads((folder / "result.json").read_text()) for folder in (finished[0], tmp_path / "run"))
    assert (student["classes"], student["training_images"], student["seen_by_weights"]) == (CLASSES, 60, 0)
    assert student["accuracy"] > 0.9 and student["teacher"]["accuracy"] == teacher["accuracy"]


@pytest.mark.slow
def test_the_studys_recipe_runs_without_groups_and_says_so(lab, tmp_path):
    for number in range(20):
        (tmp_path / "data" / CLASSES[number % 2]).mkdir(parents=True, exist_ok=True)
        textured(number % 2, number).save(tmp_path / "data" / CLASSES[number % 2] / f"{number}.png")
    flags = ("--method=siamese", "--recipe=paper", "--data=data", f"--weights={lab}/earlier", "--epochs=2", "--out=run")
    assert "Leakage was not checked" in run("trainers.run", *flags, cwd=tmp_path)
    result = json.loads((tmp_path / "run" / "result.json").read_text())
    assert result["accuracy_split"] == "validation" and set(result["study"]) == {"pair_accuracy", "pair_vote_accuracy"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method=triplet", "--data=images"], "triplet learns from labels"),
        (["--method=triplet", "--data=labels.csv", "--backbone=resnet_mini"], "has no ImageNet weights"),
        (["--method=byol", "--folds=3"], "byol makes none"),
    ],
)
def test_a_mistake_gives_one_line(lab, tmp_path, flags, message):
    assert message in run("trainers.run", *flags, f"--out={tmp_path}/run", status=2, cwd=lab)
    assert not (tmp_path / "run").exists()
