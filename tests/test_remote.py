"""Data and run folders behind URLs. `ram://` and `file://` stand in for a bucket, through the same TensorFlow calls."""

import json
import uuid

import numpy as np
import pytest
import tensorflow as tf

from export.command import CommandError
from keras_ssl import remote
from keras_ssl.data.cache import load_images
from keras_ssl.data.sources import read_samples
from keras_ssl.errors import InputError
from tests.helpers import picture, run, save_pictures, small_encoder, upload
from trainers import remote_folder
from trainers.remote_folder import RemoteRunFolder

NAMES = ["train/a/1.png", "train/b/deep/2.JPG", "test/a/3.png", "train/.hidden/4.png", "__MACOSX/5.png"]


@pytest.fixture
def bucket():
    return f"ram://{uuid.uuid4().hex}"


@pytest.mark.parametrize("inside", ["", "/lists/all.csv", "/train/a/1.png"])
def test_data_behind_a_url_reads_as_it_does_on_disk(tmp_path, bucket, inside):
    save_pictures(tmp_path, NAMES)
    (tmp_path / "lists").mkdir()
    rows = b"path,label\r\n../train/a/1.png,a\r\n..\\test\\a\\3.png,b\r\nmissing.png,b\r\n"
    (tmp_path / "lists" / "all.csv").write_bytes(rows)
    upload(tmp_path, bucket)
    here, there = (load_images(read_samples(f"{root}{inside}"), 32, f"{root}") for root in (tmp_path, bucket))

    assert [one._replace(source="") for one in there.samples] == [one._replace(source="") for one in here.samples]
    assert there.skipped == here.skipped
    np.testing.assert_array_equal(there.pixels[:], here.pixels[:])


def test_a_changed_remote_image_is_decoded_again(tmp_path):
    samples = read_samples(f"file://{save_pictures(tmp_path, ['a.png'])}")
    load_images(samples, 32, "changed")
    picture(9).save(tmp_path / "a.png")
    np.testing.assert_array_equal(load_images(samples, 32, "changed").pixels[0], picture(9))


def unreachable(*arguments, **options):
    raise tf.errors.UnavailableError(None, None, "no route")


def test_an_image_is_not_skipped_for_a_lost_connection(tmp_path, bucket, monkeypatch):
    upload(save_pictures(tmp_path, ["a.png"]), bucket)
    with monkeypatch.context() as patch, pytest.raises(ConnectionError, match="a.png: no route"):
        patch.setattr(tf.io.gfile, "GFile", unreachable)
        load_images(read_samples(bucket), 32, bucket)
    assert not load_images(read_samples(bucket), 32, bucket).skipped


def test_a_lost_connection_is_not_taken_for_an_empty_run_folder(tmp_path, bucket, monkeypatch):
    upload(save_pictures(tmp_path, ["checkpoints/a.png"]), bucket)
    monkeypatch.setattr(tf.io.gfile, "stat", unreachable)
    with pytest.raises(ConnectionError):
        remote.Mirror(bucket).pull()


def test_what_cannot_be_remote_is_refused(tmp_path, bucket):
    (tmp_path / "slide.svs").touch()
    upload(tmp_path, bucket)
    with pytest.raises(InputError, match="A whole slide must be a local file"):
        load_images(read_samples(bucket), 32, bucket)
    with pytest.raises(InputError, match="cannot open nosuchscheme://data"):
        read_samples("nosuchscheme://data")
    with pytest.raises(InputError, match=f"is not a run folder. Use --out={bucket}-2"):
        RemoteRunFolder(bucket).read_config()


def test_a_live_process_keeps_a_remote_folder_and_a_dead_one_loses_it(tmp_path, monkeypatch):
    bucket = f"file://{tmp_path}/run"  # on ram://, TensorFlow 2.20 appends to a file that it should replace
    monkeypatch.setattr(remote_folder, "_BEAT_SECONDS", 0.3)
    first, second = RemoteRunFolder(bucket), RemoteRunFolder(bucket)
    with first.locked(), pytest.raises(InputError, match="Another process is training"), second.locked():
        pass
    assert not remote.exists(f"{bucket}/.owner")

    monkeypatch.setattr(first, "_beat_until", lambda released: None)  # as if it were frozen
    with pytest.raises(CommandError, match="taken over"), first.locked():
        first.write_json("config.json", {"by": "first"})
        with second.locked():
            second.write_json("config.json", {"by": "second"})
    assert json.loads(remote.read_bytes(f"{bucket}/config.json")) == {"by": "second"}


def test_a_failed_sending_deletes_nothing_and_is_made_good_by_the_next(bucket, monkeypatch):
    with (folder := RemoteRunFolder(bucket)).locked():
        folder.write_json("old.json", {})
        folder.sync()
        (folder.path / "old.json").rename(folder.path / "new.json")
        with monkeypatch.context() as patch:
            patch.setattr(tf.io.gfile, "copy", unreachable)
            folder.sync()
        assert list(remote.files_below(bucket)) == ["old.json"]
    assert list(remote.files_below(bucket)) == ["new.json"]


@pytest.mark.slow
def test_every_command_works_on_a_run_behind_a_url(tmp_path):
    save_pictures(tmp_path / "photos", [f"{'ab'[number % 2]}/{number}.png" for number in range(24)], 16, 16)
    small_encoder().save(tmp_path / "start.keras")
    (home := tmp_path / "home").mkdir()
    url = f"file://{tmp_path}"
    flags = (f"--data={url}/photos", f"--weights={url}/start.keras", "--image_size=16", "--batch_size=8")
    assert f"In {url}/run: " in run(
        "trainers.run", "--method=supcon", *flags, "--epochs=2", f"--out={url}/run", cwd=home
    )
    assert "from step 4." in run("trainers.run", f"--out={url}/run/", "--epochs=3", cwd=home)
    run("export.run", f"--run={url}/run", "--format=saved_model", cwd=home)
    run("trainers.predict", f"--run={url}/run", f"--data={url}/photos", cwd=home)
    (tmp_path / "labels.txt").write_text("mine")
    assert "labels.txt exists" in run("export.run", f"--run={url}/run", f"--out={url}", status=2, cwd=home)
    assert "must be a local file" in run("trainers.embed", f"--run={url}/run", f"--out={url}/a.npz", status=2, cwd=home)

    assert [path.name for path in home.iterdir()] == ["predictions.csv"]
    assert sorted(path.name for path in (tmp_path / "run").glob("saved_model/*")) == ["1", "2", "3", "models.config"]
    assert [path.name[5:14] for path in sorted(tmp_path.glob("run/checkpoints/*.h5"))] == ["000000004", "000000006"]
    assert not list((tmp_path / "run").rglob(".*"))
