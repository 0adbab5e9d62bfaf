"""The commands, each run in its own process as a user would."""

import json
import shutil
import signal
import subprocess
import sys

import keras
import numpy as np
import pytest
from PIL import Image

from tests.helpers import ROOT, assert_interfaces_agree, picture, run, save_pictures, start

SMALL = ("--image_size=16", "--batch_size=8", "--precision=float32")


def read_json(path):
    return json.loads(path.read_text())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A flat folder of mixed sizes, with one damaged file."""
    folder = tmp_path_factory.mktemp("data") / "photos"
    folder.mkdir()
    for number in range(24):
        picture(number, 20 + 7 * number, 150 - 5 * number).save(folder / f"{number}.{('jpg', 'png')[number % 2]}")
    (folder / "broken.jpg").write_bytes(b"not an image")
    return folder


@pytest.fixture(scope="module")
def finished(photos, tmp_path_factory):
    """A run with nothing set but its length, and what it printed."""
    home = tmp_path_factory.mktemp("home")
    output = run("trainers.run", "--method=byol", f"--data={photos}", "--epochs=30", cwd=home)
    return home / "runs" / "byol-photos", output


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def test_a_run_on_unlabelled_photos_explains_itself_and_fills_its_folder(finished):
    folder, output = finished
    for expected in ("Skipped 1 unreadable", "broken.jpg", "Reduced batch_size from 128 to 24", "Expect about", "rank"):
        assert expected in output
    result, config = read_json(folder / "result.json"), read_json(folder / "config.json")
    assert (result["steps"], result["collapsed"], result["skipped_images"]) == (30, False, 1)
    assert result["images_per_second"] == pytest.approx(30 * 24 / result["train_seconds"])
    assert "knn_top1" not in result
    assert (config["format_version"], config["batch_size"], config["backbone"]) == (1, 24, "resnet_mini")
    log = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert (log[0]["step"], log[-1]["step"]) == (0, 30)
    assert {"loss", "learning_rate", "teacher_momentum", "spread", "effective_rank"} <= set(log[-1])
    assert list((folder / "tensorboard").glob("events.*"))


def test_every_interface_gives_the_same_embeddings(finished, photos, tmp_path):
    assert_interfaces_agree(finished[0], photos, tmp_path)
    arrays = np.load(tmp_path / "embed.npz")
    assert (len(arrays["paths"]), arrays["skipped"].tolist()) == (24, ["broken.jpg"])


def test_the_same_command_again_trains_and_exports_nothing(copied, photos):
    before = contents(copied / "checkpoints") | contents(copied / "saved_model")
    assert "from step 30" in run("trainers.run", "--method=byol", f"--data={photos}", "--epochs=30", f"--out={copied}")
    assert contents(copied / "checkpoints") | contents(copied / "saved_model") == before


@pytest.mark.slow
def test_a_run_extends_on_two_replicas_past_a_damaged_checkpoint(copied):
    (copied / "checkpoints" / "step-000000031.weights.h5").write_bytes(b"cut short")
    output = run("trainers.run", f"--out={copied}", "--epochs=33", "--replicas=2", "--checkpoint_seconds=1000")
    assert "is damaged" in output and "from step 30" in output
    assert read_json(copied / "result.json")["steps"] == 33
    assert read_json(copied / "config.json")["strategy"] == "mirrored"
    assert sorted(path.name for path in (copied / "saved_model").iterdir()) == ["1", "2", "models.config"]
    assert [path.name[5:14] for path in sorted(copied.glob("checkpoints/*.h5"))] == ["000000030", "000000033"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method=simclr", "--seed=4"], "method is byol there and simclr here; seed is 0 there and 4 here"),
        (["--batch_size=8", "--set", "warmup=0.5"], "batch_size is 24 there and 8 here; warmup is"),
        (["--data=other"], "training images in --data are not those"),
        (["--epochs=5"], "already trained for 30 steps"),
    ],
)
def test_other_settings_are_refused_and_change_nothing(copied, tmp_path, flags, message):
    save_pictures(tmp_path / "other", [f"{number}.png" for number in range(24)])
    before = contents(copied)
    assert message in run("trainers.run", f"--out={copied}", *flags, status=2, cwd=tmp_path)
    assert contents(copied) == before


@pytest.mark.slow
def test_a_terminated_run_resumes_to_the_weights_of_an_unbroken_one(photos, tmp_path):
    flags = ("--method=moco_v2", f"--data={photos}", "--epochs=40", *SMALL)
    run("trainers.run", *flags, f"--out={tmp_path}/whole")
    with start("trainers.run", *flags, f"--out={tmp_path}/broken") as process:
        next(line for line in process.stdout if "Expect about" in line)
        process.send_signal(signal.SIGSTOP)
        assert "Another process" in run("trainers.run", *flags, f"--out={tmp_path}/broken", status=2)
        process.terminate()
        process.send_signal(signal.SIGCONT)
        assert "same command to resume" in process.communicate()[0]
    assert not (tmp_path / "broken" / "result.json").exists()
    assert "Resuming" in run("trainers.run", *flags, f"--out={tmp_path}/broken")
    whole, resumed = (keras.saving.load_model(tmp_path / name / "encoder.keras") for name in ("whole", "broken"))
    np.testing.assert_equal(resumed.get_weights(), whole.get_weights())


@pytest.mark.slow
def test_training_reads_neither_labels_nor_test_images(photos, tmp_path):
    weights = []
    for name, classes, test_rows in (("one", 2, (20, 21)), ("other", 3, (22, 23))):
        rows = [
            f"{photos}/{n}.{('jpg', 'png')[n % 2]},{n % classes},{'test' * (n > 19)}" for n in (*range(20), *test_rows)
        ]
        (tmp_path / f"{name}.csv").write_text("\n".join(["path,label,split", *rows]))
        run("trainers.run", "--method=simclr", f"--data={name}.csv", "--minutes=1e-6", *SMALL, cwd=tmp_path)
        folder = tmp_path / "runs" / f"simclr-{name}"
        result = read_json(folder / "result.json")
        assert (result["steps"], result["knn_split"], result["knn_queries"]) == (1, "test", 2)
        weights.append(keras.saving.load_model(folder / "encoder.keras").get_weights())
    np.testing.assert_equal(*weights)


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(photos, tmp_path):
    options = ("--set=optimizer=sgd", "--set=learning_rate=1e38", "--set=warmup=0")
    error = run("trainers.run", "--method=simclr", f"--data={photos}", f"--out={tmp_path}", *options, *SMALL, status=1)
    assert "last good checkpoint is kept" in error
    assert [path.name for path in tmp_path.glob("checkpoints/step-*")] == ["step-000000000.weights.h5"]
    assert not (tmp_path / "encoder.keras").exists()


@pytest.mark.slow
def test_a_collapse_is_named_and_the_run_still_ends_well(photos, tmp_path):
    # A weight decay that wipes the kernels out at every step.
    options = ("--set=optimizer=sgd", "--set=learning_rate=0.1", "--set=weight_decay=2", "--epochs=60")
    output = run("trainers.run", "--method=byol", f"--data={photos}", f"--out={tmp_path}", *options, *SMALL)
    assert "The encoder collapsed" in output and "Try " in output
    result = read_json(tmp_path / "result.json")
    assert result["collapsed"] is True

    # Had the first part been healthy, a collapsed extension must not replace its exports.
    (tmp_path / "result.json").write_text(json.dumps(result | {"collapsed": False}))
    before = (tmp_path / "encoder.keras").read_bytes()
    assert "remain those of step 180" in run("trainers.run", f"--out={tmp_path}", "--epochs=70")
    assert (tmp_path / "encoder.keras").read_bytes() == before and not (tmp_path / "saved_model" / "2").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give --method"),
        (["--method=boyl"], "Did you mean 'byol'"),
        (["--method=byol", "--epocs=3"], "Did you mean: epochs"),
        (["--method=byol", "photos"], "Unexpected argument 'photos'"),
        (["--method=byol", "--data="], "--data is empty"),
        (["--method=byol", "--data=missing"], "missing does not exist"),
        (["--method=byol", "--data=empty"], "holds no images"),
        (["--method=byol", "--data=one"], "at least 2 images"),
        (["--method=byol", "--data=one", "--set=momentun=0.9"], "Did you mean 'momentum'"),
        (["--method=byol", "--epochs=1", "--minutes=1"], "not both"),
        (["--method=byol", "--minutes=0"], "above 0"),
        (["--method=mae", "--backbone=resnet18"], "mae cannot use resnet18. Choose from: vit_mini"),
        (["--method=rotation", "--augment=histology"], "no upright"),
        (["--method=byol", "--patch_size=4"], "--patch_size is for vit_mini"),
        (["--method=jigsaw", "--last_block=2"], "drops the last block"),
        (["--method=byol", "--out=one"], "is not a run folder"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(tmp_path, flags, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "one").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "one" / "a.png")
    assert message in run("trainers.run", *flags, status=2, cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.png", "empty", "one"]


def test_export_writes_one_format_to_another_folder(finished, tmp_path):
    assert "cosine 1.0000" in run("export.run", f"--run={finished[0]}", "--format=tflite", f"--out={tmp_path}")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["encoder.tflite", "encoder.tflite.json"]
    assert "encoder.keras does not exist" in run("export.run", f"--run={tmp_path}", status=2)


def test_a_run_without_labels_lists_neighbours_and_cannot_predict(finished, photos, tmp_path):
    run("trainers.embed", f"--run={finished[0]}", "--neighbours=1", f"--out={tmp_path}/all.npz")
    arrays = np.load(tmp_path / "all.npz")
    units = arrays["embeddings"] / np.linalg.norm(arrays["embeddings"], axis=1, keepdims=True)
    assert (arrays["neighbour_paths"][:, 0] == arrays["paths"][np.argsort(units @ units.T)[:, -2]]).all()
    assert "no classifier" in run(
        "trainers.predict", f"--run={finished[0]}", f"--data={photos}", status=2, cwd=tmp_path
    )


def test_embed_does_not_overwrite_another_file(finished, tmp_path):
    np.savez(tmp_path / "mine.npz", precious=[1])
    assert "exists" in run("trainers.embed", f"--run={finished[0]}", f"--out={tmp_path}/mine.npz", status=2)


@pytest.mark.parametrize("module", ["trainers.run", "trainers.embed", "trainers.predict", "export.run"])
def test_help_has_an_example_and_does_not_load_tensorflow(module):
    command = [sys.executable, "-X", "importtime", "-m", module, "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert f"python -m {module} --" in done.stdout and "--out" in done.stdout
    assert "tensorflow" not in done.stderr and "absl" in done.stderr


@pytest.mark.parametrize(
    ("flags", "said"),
    [(["--method=mae", "--patch_size=8"], "on vit_mini"), (["--method=cmc"], "Reduced round_images from 2048")],
)
@pytest.mark.slow
def test_methods_with_their_own_encoders_train_and_export(photos, tmp_path, flags, said):
    assert said in run(
        "trainers.run", *flags, f"--data={photos}", "--image_size=32", "--epochs=3", f"--out={tmp_path}/r"
    )
    assert_interfaces_agree(tmp_path / "r", photos, tmp_path)


@pytest.mark.slow
def test_the_demo_learns(tmp_path):
    run("trainers.run", "--method=simclr", "--epochs=3", cwd=tmp_path)
    result = read_json(tmp_path / "runs" / "simclr-demo" / "result.json")
    assert result["knn_top1"] > result["knn_top1_untrained"] + 0.2


@pytest.mark.slow
def test_starting_weights_are_scored_without_the_layer_that_the_method_adds(finished, photos, tmp_path):
    flags = ("--method=simclr_v2", f"--weights={finished[0]}", f"--data={photos}", "--epochs=1", f"--out={tmp_path}")
    run("trainers.run", *flags)
    earlier, later = (read_json(folder / "result.json") for folder in (finished[0], tmp_path))
    assert later["effective_rank_untrained"] == pytest.approx(earlier["effective_rank"], rel=0.02)
    assert later["spread_untrained"] == pytest.approx(earlier["spread"], rel=0.02)
