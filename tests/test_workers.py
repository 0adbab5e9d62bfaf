"""Worker processes on this machine's loopback address, through the command line."""

import contextlib
import json
import re
import socket

import keras
import numpy as np
import pytest

from keras_ssl.errors import InputError
from tests.helpers import finish, run, save_pictures, staged_encoder, start
from tests.scenes import write_voc
from trainers.cluster import read_cluster
from trainers.run_folder import RunFolder

# SGD, since Adam and Muon would hide a gradient of the wrong size.
SMALL = ("--image_size=16", "--batch_size=16", "--precision=float32", "--set=optimizer=sgd", "--set=weight_decay=0")


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    home = tmp_path_factory.mktemp("inputs")
    save_pictures(home / "photos", [f"{'abc'[number % 3]}/{number}.png" for number in range(48)], 16, 16)
    staged_encoder().save(home / "start.keras")
    return (f"--data={home}/photos", f"--weights={home}/start.keras", "--set=learning_rate=0.05", *SMALL)


def cluster_of(count):
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
    hosts = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    return [json.dumps({"cluster": hosts, "task": {"type": "worker", "index": index}}) for index in range(count)]


@contextlib.contextmanager
def two_workers(home, *flags, second=(), command="trainers.run"):
    """Each has a folder of its own to run in, as on hosts that share no disk."""
    with contextlib.ExitStack() as stack:
        processes = []
        for index, config in enumerate(cluster_of(2)):
            (cwd := home / f"host{index}").mkdir(exist_ok=True)
            arguments = (*flags, "--out=run", *second * index)
            processes.append(stack.enter_context(start(command, *arguments, cwd=cwd, TF_CONFIG=config)))
            stack.callback(processes[-1].kill)
        yield processes


def endings(processes, status=0):
    """The step and the weights' checksum that the workers end with, which must be the same for all."""
    outputs = [finish(process, status) for process in processes]
    (ending,) = {re.search(r"is at step (\d+)\. Its weights' checksum is (\w+)", out).groups() for out in outputs}
    return int(ending[0]), outputs


def weights_in(folder):
    return np.concatenate([np.ravel(one) for one in keras.saving.load_model(folder / "encoder.keras").get_weights()])


def until_training(process):
    next(line for line in process.stdout if "Expect about" in line)


@pytest.mark.parametrize(
    "options",
    [
        ("--method=deepcluster",),
        ("--method=triplet", "--folds=2"),
        ("--method=byol",),
        ("--method=moco_v2",),
        ("--method=swav",),
    ],
    ids=lambda options: options[0].partition("=")[2],
)
@pytest.mark.slow
def test_two_workers_end_with_the_weights_of_one_process(flags, options, tmp_path):
    with two_workers(tmp_path, *flags, *options, "--epochs=4") as workers:
        endings(workers)
    run("trainers.run", *flags, *options, "--epochs=4", f"--out={tmp_path}/alone")

    chief = tmp_path / "host0" / "run"
    assert not list((tmp_path / "host1").iterdir())
    assert json.loads((chief / "config.json").read_text())["strategy"] == "multi_worker"
    np.testing.assert_allclose(weights_in(chief), weights_in(tmp_path / "alone"), atol=1e-5, rtol=1e-5)
    results = [RunFolder(folder).read_json("result.json") for folder in (chief, tmp_path / "alone")]
    folds = [result.get("cross_validation", {}).get("confusion_matrix") for result in results]
    assert folds[0] == folds[1] and bool(folds[0]) == ("--folds=2" in options)
    found, expected = (RunFolder(folder).last_record() for folder in (chief, tmp_path / "alone"))
    for name in found.keys() - {"seconds", "loss", "loss_trail"}:  # these go by when the last record was
        assert found[name] == pytest.approx(expected[name], rel=1e-4), name


@pytest.mark.slow
def test_workers_resume_after_one_is_killed_and_after_one_is_told_to_stop(flags, tmp_path):
    flags = (*flags, "--method=moco_v2", "--image_size=32", "--epochs=100", "--checkpoint_seconds=0.01")
    with two_workers(tmp_path, *flags) as (chief, other):
        until_training(other)
        other.kill()
        assert "A worker was lost" in finish(chief, 1)
    with two_workers(tmp_path, *flags) as workers:
        until_training(workers[1])
        workers[1].terminate()
        outputs = [process.communicate()[0] for process in workers]
        assert [process.returncode for process in workers] == [130, 130]
    (stopped_at,) = {int(re.search(r"Saved at step (\d+)", output)[1]) for output in outputs}
    assert 10 < stopped_at < 300 and re.search(r"Resuming run from step [1-9]", outputs[0])
    with two_workers(tmp_path, *flags, "--checkpoint_seconds=30") as workers:
        steps, outputs = endings(workers)
    assert steps == 300 and f"from step {stopped_at}." in outputs[0]

    (tmp_path / "unbroken").mkdir()
    with two_workers(tmp_path / "unbroken", *flags, "--checkpoint_seconds=30") as workers:
        endings(workers)
    np.testing.assert_array_equal(weights_in(tmp_path / "host0/run"), weights_in(tmp_path / "unbroken/host0/run"))


@pytest.mark.slow
def test_a_timed_float16_run_ends_at_one_step_and_goes_on_with_one_process(flags, tmp_path):
    with two_workers(tmp_path, *flags, "--method=simclr", "--minutes=0.2", "--precision=float16") as workers:
        steps, _ = endings(workers)
    folder = f"--out={tmp_path}/host0/run"
    assert "Set TF_CONFIG" in run("trainers.run", folder, status=2)
    assert f"from step {steps}." in run("trainers.run", folder, "--strategy=auto", f"--epochs={steps // 3 + 1}")


@pytest.mark.slow
def test_workers_with_other_images_are_refused(flags, tmp_path):
    other = save_pictures(tmp_path / "other", [f"{number:02}.png" for number in range(48)], 16, 16)
    with two_workers(tmp_path, *flags, "--method=simclr", second=(f"--data={other}",)) as (chief, worker):
        assert "its training images differ" in finish(worker, 2)
        assert "A worker is unlike the chief" in finish(chief, 2)
    assert not (tmp_path / "host0" / "run").exists()


def test_a_missing_worker_is_named_and_then_given_up(tmp_path):
    config = cluster_of(2)[0]
    out, err = start("trainers.run", "--method=byol", "--timeout=4", cwd=tmp_path, TF_CONFIG=config).communicate()
    absent = f"worker 1 at {json.loads(config)['cluster']['worker'][1]}"
    assert f"Waiting for {absent}" in out and f"Error: Gave up waiting for {absent}" in err
    assert not list(tmp_path.iterdir())


def config(cluster, kind="worker", index=0):
    return json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not set"),
        ("{'cluster': 1}", "is not JSON"),
        ("[1]", "needs a cluster and a task"),
        ('{"cluster": {"worker": ["a:1"]}}', "needs a cluster and a task"),
        (config({"worker": "a:1"}), "needs a list of addresses"),
        (config({"chief": ["a:1", "b:1"]}), "at most one chief"),
        (config({"worker": ["a:1"], "ps": ["b:1"]}), "has the job 'ps'"),
        (config({"worker": ["a:1", "b"]}), "'b', which is not host:port"),
        (config({"worker": ["a:1", "b:70000"]}), "not host:port"),
        (config({"worker": ["a:1", "a:1"]}), "the same address"),
        (
            config({"worker": ["a:1", "b:1"]}, index=2),
            "has the task 'worker 2', and its cluster has worker 0, worker 1",
        ),
    ],
)
def test_a_malformed_cluster_is_explained(monkeypatch, text, message):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(InputError, match=message):
        read_cluster("multi_worker")


def test_the_chief_is_the_chief_task_or_else_the_first_worker(monkeypatch):
    def read(*arguments, strategy="auto"):
        monkeypatch.setenv("TF_CONFIG", config(*arguments))
        return read_cluster(strategy)

    led, plain = {"worker": ["a:1"], "chief": ["b:1"]}, {"worker": ["a:1", "b:1"]}
    found = [read(led), read(led, "chief"), read(plain), read(plain, "worker", 1)]
    assert [cluster.is_chief for cluster in found] == [False, True, True, False]
    assert read({"worker": ["a:1"]}) is None and read(plain, strategy="mirrored") is None


@pytest.mark.parametrize("task", ["classify", "segment", "detect"])
@pytest.mark.slow
def test_two_workers_fine_tune_as_one_process_does(flags, task, tmp_path):
    data = write_voc(tmp_path / "voc", {"train": range(40)}, 32, 32)
    flags = (*flags, f"--data={data}", f"--task={task}", "--epochs=1", "--set=learning_rate=0.005")
    with two_workers(tmp_path, *flags, command="trainers.finetune") as workers:
        endings(workers)
    run("trainers.finetune", *flags, f"--out={tmp_path}/alone")
    np.testing.assert_allclose(weights_in(tmp_path / "host0/run"), weights_in(tmp_path / "alone"), atol=1e-5, rtol=1e-5)
