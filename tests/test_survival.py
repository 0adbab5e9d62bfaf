"""Runs that are killed, damaged, short of disk, or were written by an earlier release."""

import json
import os
import shutil
import subprocess
import sys
import time

import h5py
import keras
import numpy as np
import pytest

from tests.helpers import ROOT, finish, run, save_pictures, small_encoder, start, strategy_of
from trainers import checkpoints
from trainers.fitting import new_method
from trainers.run_folder import RunFolder
from trainers.settings import Settings


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    home = tmp_path_factory.mktemp("inputs")
    save_pictures(home / "photos", [f"{number}.png" for number in range(40)], 16, 16)
    small_encoder().save(home / "start.keras")
    return (f"--data={home}/photos", f"--weights={home}/start.keras", "--image_size=16", "--batch_size=8")


def arrays_in(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}


def newest(folder):
    return checkpoints.checkpoints_in(RunFolder(folder))[-1]


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.001)


@pytest.mark.parametrize(("method", "kills"), [("deepcluster", 2), ("moco_v2", 20)])
@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_with_the_state_of_an_unbroken_one(flags, tmp_path, method, kills):
    flags, folder = (*flags, f"--method={method}", f"--epochs={50 * kills}"), tmp_path / "killed"
    random, saves_cut_short = np.random.default_rng(0), 0
    for kill in range(kills):
        with start("trainers.run", *flags, f"--out={folder}", "--checkpoint_seconds=0.01") as process:
            # The first kill comes while the run starts, and every other one in the middle of a save.
            next(line for line in process.stdout if line.startswith("Expect about" if kill else "Training"))
            time.sleep(random.uniform(0, 0.5))
            if kill % 2:
                wait_for(lambda: any(folder.glob("checkpoints/.partial-*/*")), process)
            process.kill()
        saves_cut_short += any(folder.glob("checkpoints/.partial-*"))
    assert not (folder / "result.json").exists() and saves_cut_short >= kills // 4
    assert "Resuming" in run("trainers.run", *flags, f"--out={folder}", "--checkpoint_seconds=30")
    run("trainers.run", *flags, f"--out={tmp_path}/whole")

    found, expected = (arrays_in(newest(path)) for path in (folder, tmp_path / "whole"))
    del found["clock/vars/seconds"], expected["clock/vars/seconds"]
    np.testing.assert_equal(found, expected)
    assert not list(folder.rglob(".partial-*"))


@pytest.mark.slow
def test_one_changed_bit_in_a_checkpoint_is_noticed(flags, tmp_path):
    run("trainers.run", *flags, "--method=simclr", "--epochs=2", f"--out={tmp_path}")
    expected, contents = keras.saving.load_model(tmp_path / "encoder.keras"), bytearray(newest(tmp_path).read_bytes())
    contents[contents.index(expected.get_weights()[0].tobytes())] ^= 1
    newest(tmp_path).write_bytes(contents)
    (tmp_path / "encoder.keras").unlink()

    output = run("trainers.run", f"--out={tmp_path}")
    assert "step-000000010.weights.h5 is damaged" in output and "from step 0." in output
    np.testing.assert_equal(keras.saving.load_model(tmp_path / "encoder.keras").get_weights(), expected.get_weights())


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk takes root on Linux")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk, leaving):
    (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - leaving))


@pytest.mark.slow
def test_a_full_disk_is_named_and_loses_no_checkpoint(flags, small_disk):
    folder = small_disk / "run"
    run("trainers.run", *flags, "--method=simclr", "--epochs=2", f"--out={folder}")
    before = {path: path.read_bytes() for path in folder.glob("checkpoints/step-*")}
    fill(small_disk, leaving=newest(folder).stat().st_size // 2)

    error = run("trainers.run", f"--out={folder}", "--epochs=4", status=1)
    assert "is full" in error and f"kept: {newest(folder)}" in error
    assert {path: path.read_bytes() for path in folder.glob("checkpoints/step-*")} == before
    os.remove(small_disk / "ballast")
    assert "from step 10." in run("trainers.run", f"--out={folder}")


def test_a_full_cache_says_where_to_move_it(flags, small_disk, tmp_path):
    fill(small_disk, leaving=8192)
    process = start("trainers.run", *flags, "--method=simclr", cwd=tmp_path, KERAS_SSL_CACHE=str(small_disk))
    assert "set KERAS_SSL_CACHE" in finish(process, 1)


@pytest.mark.parametrize("method", ["moco_v2", "triplet"])
def test_a_run_folder_of_format_1_opens_whole(tmp_path, method):
    """The archive was written once, by write_run_folders.py, and must never be written again."""
    shutil.unpack_archive(ROOT / "tests" / "run_folders_1.zip", tmp_path)
    folder, moved = tmp_path / method, {"data": f"{tmp_path}/photos", "weights": f"{tmp_path}/start.keras"}
    config = RunFolder(folder).read_config() | moved
    model = new_method(Settings.of(config), strategy_of(1))
    model.prepare((24, 16, 16, 3))
    checkpoints.restore(model, RunFolder(folder))
    model.save_weights(tmp_path / "again.weights.h5")
    np.testing.assert_equal(arrays_in(tmp_path / "again.weights.h5"), arrays_in(newest(folder)))

    run("trainers.embed", f"--run={folder}", f"--data={moved['data']}", f"--out={tmp_path}/now.npz")
    then, now = (np.load(tmp_path / name)["embeddings"] for name in (f"{method}.npz", "now.npz"))
    np.testing.assert_allclose(now, then, atol=1e-5)
    run("trainers.run", f"--out={folder}", "--epochs=3", *(f"--{name}={path}" for name, path in moved.items()))
    assert json.loads((folder / "result.json").read_text())["steps"] == model.clock.steps * 3 // 2
