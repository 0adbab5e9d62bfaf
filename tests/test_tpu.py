"""What can be known of the TPU strategy without a TPU. Every part that would contact a cloud is a stand-in."""

import json
import uuid

import keras
import pytest
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import kernels
from tensorflow.python.tpu import tpu_strategy_util

from keras_ssl import methods, remote
from keras_ssl.errors import InputError
from tests.helpers import save_pictures, small_encoder, strategy_of, sweep, upload
from tests.small_methods import create, disturb, train
from trainers import run
from trainers.strategy import connect


@pytest.fixture
def calls(monkeypatch):
    """The calls made on stand-ins for TensorFlow's TPU functions. The TPU's strategy is two logical CPUs."""
    made = []

    def stand_in(module, name, result=None):
        monkeypatch.setattr(module, name, lambda argument, **options: made.append((name, argument)) or result)

    stand_in(tf.distribute.cluster_resolver, "TPUClusterResolver", "resolver")
    stand_in(tf.config, "experimental_connect_to_cluster")
    stand_in(tf.tpu.experimental, "initialize_tpu_system")
    stand_in(tf.distribute, "TPUStrategy", strategy_of(2))
    for name in ("TPU_NAME", "TF_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    return made


@pytest.fixture
def as_on_a_tpu(monkeypatch):
    monkeypatch.setattr(tpu_strategy_util, "get_initialized_tpu_systems", lambda: {"local": "a topology"})


def test_auto_looks_for_a_tpu_only_where_one_is_named(calls, monkeypatch):
    assert connect({}, {}, None, 10).name == "single" and not calls
    monkeypatch.setenv("TPU_NAME", "named")
    assert connect({}, {"strategy": "single"}, None, 10).name == "single" and not calls
    assert connect({}, {}, None, 10).name == "tpu"
    assert calls == [
        ("TPUClusterResolver", "named"),
        *((step, "resolver") for step in ("experimental_connect_to_cluster", "initialize_tpu_system", "TPUStrategy")),
    ]


def test_a_missing_tpu_is_named(calls, monkeypatch):
    def no_device(resolver):
        raise tf.errors.NotFoundError(None, None, "TPUs not found in the cluster.\nA long trace")

    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", no_device)
    with pytest.raises(InputError, match="The TPU 'local' cannot be used: TPUs not found in the cluster. Check"):
        connect({}, {"strategy": "tpu"}, None, 10)


@pytest.mark.slow
def test_the_command_trains_from_one_url_to_another_in_bfloat16(calls, as_on_a_tpu, tmp_path):
    save_pictures(tmp_path / "photos", [f"{number}.png" for number in range(16)], 16, 16)
    small_encoder().save(tmp_path / "start.keras")
    upload(tmp_path, bucket := f"ram://{uuid.uuid4().hex}")
    flags = [f"--data={bucket}/photos", f"--weights={bucket}/start.keras", f"--out={bucket}/run", "--image_size=16"]
    run.FLAGS(["run", "--method=byol", "--tpu=mine", "--epochs=3", *flags])
    run.main()

    config, result = (json.loads(remote.read_bytes(f"{bucket}/run/{name}.json")) for name in ("config", "result"))
    assert [config[name] for name in ("strategy", "tpu", "replicas", "precision")] == ["tpu", "mine", 2, "bfloat16"]
    assert result["steps"] == 3 and remote.exists(f"{bucket}/run/saved_model/1/saved_model.pb")


@pytest.mark.parametrize("name", sweep(methods.REGISTRY, "moco_v2"))
def test_the_step_on_two_replicas_has_no_strings_no_host_operations_and_static_inputs(name, as_on_a_tpu):
    model, operations, inputs = create(name, replicas=2, precision="bfloat16"), [], {}
    train_step = model.train_step

    def watched(batch):
        graph = tf.compat.v1.get_default_graph()
        known = len(graph.get_operations())
        logs = train_step(batch)
        operations.extend(graph.get_operations()[known:])
        inputs.update(batch)
        return logs

    model.train_step = watched
    train(model, stop_after=1)
    tf.function(tf.identity, jit_compile=True)(1.0)  # which registers XLA's kernels

    assert isinstance(inputs.pop("view_size"), int)
    assert all(value.shape.is_fully_defined() for value in inputs.values())
    assert not [one.name for one in operations if any(output.dtype == tf.string for output in one.outputs)]
    collectives = [one for one in operations if one.type.startswith("Collective")]
    assert {one.inputs[0].dtype for one in collectives} == {tf.float32}  # which GPUs on several hosts need too
    for kind in {one.type for one in operations} - {"Placeholder"}:  # which stands for a variable
        assert "XLA_CPU_JIT" in {one.device_type for one in kernels.get_registered_kernels_for_op(kind).kernel}, kind


@pytest.mark.parametrize("name", sweep(["byol", "moco_v2", "instdisc", "triplet"], "byol"))
def test_two_replicas_under_xla_take_the_step_of_one_without_it(name, request):
    plain, compiled = (create(name, replicas=count, optimizer=lambda: keras.optimizers.SGD(0.05)) for count in (1, 2))
    disturb(plain), disturb(compiled)
    expected, train_step = train(plain, stop_after=2), compiled.train_step

    def under_xla(batch):
        # XLA has no collectives between CPUs, so it compiles what lies between them.
        with tf.xla.experimental.jit_scope(lambda node: not node.op.startswith("Collective")):
            return train_step(batch)

    request.getfixturevalue("as_on_a_tpu")
    compiled.train_step = under_xla
    context.enable_run_metadata()
    request.addfinalizer(context.disable_run_metadata)
    assert train(compiled, stop_after=2) == [pytest.approx(logs, rel=1e-4) for logs in expected]
    graphs = (
        graph for function in context.export_run_metadata().function_graphs for graph in function.partition_graphs
    )
    assert len({node.device for graph in graphs for node in graph.node if node.op in ("_XlaRun", "XlaLaunch")}) == 2
