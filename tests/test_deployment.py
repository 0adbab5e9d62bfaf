"""What servers, clients and devices make of the exports. The tiled run is held to `trainers.predict`."""

import base64
import contextlib
import csv
import http.server
import importlib.util
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from PIL import Image
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config import model_server_config_pb2

from tests.helpers import ROOT, picture, run, textured
from tests.runs import CLASSES, export, write_classifier


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    (exif := Image.Exif())[0x0112] = 6
    large = Image.new("RGB", (2560, 1920), "white")
    large.paste(textured(1, 0).resize((1000, 1300), Image.Resampling.NEAREST), (700, 300))
    large.save(folder / "large.png")
    textured(2, 1).resize((90, 64)).save(folder / "turned.jpg", exif=exif)
    textured(0, 2).convert("L").save(folder / "grey.png")
    Image.fromarray(np.uint16(textured(1, 3).convert("L")) * 257).save(folder / "deep.png")
    (clear := textured(2, 4)).putalpha(picture(0).convert("L"))
    clear.save(folder / "clear.png")
    Image.new("RGB", (40, 70), "white").save(folder / "blank.png")
    return folder


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    export(folder := write_classifier(tmp_path_factory.mktemp("whole")))
    return folder


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    """With several labels, and tiles larger than the model's input."""
    export(folder := write_classifier(tmp_path_factory.mktemp("tiled"), activation="sigmoid", tile=96))
    return folder


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """An interpreter that has the three packages of a device, and nothing else."""
    site = tmp_path_factory.mktemp("site")
    for name in ("ai_edge_litert", "numpy", "PIL"):
        package = Path(importlib.util.find_spec(name).origin).parent
        for path in {package, *package.parent.glob("*.libs")}:
            with contextlib.suppress(FileExistsError):
                (site / path.name).symlink_to(path)

    def python(*arguments):
        command = [sys.executable, "-S", *map(str, arguments)]
        return subprocess.run(command, env={"PYTHONPATH": str(site), "PYTHONUTF8": "1"}, capture_output=True, text=True)

    assert "No module named 'tensorflow'" in python("-c", "import tensorflow").stderr
    return python


def signature_of(folder):
    return tf.saved_model.load(str(folder / "saved_model/1")).signatures["serving_default"]


def client(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    environment = {"no_proxy": "127.0.0.1"}
    lines = subprocess.run(command, capture_output=True, check=True, env=environment).stdout.splitlines()
    return [json.loads(line) for line in lines]


def assert_answers_are_right(answers, folder):
    assert [answer["label"] for answer in answers] == CLASSES
    pixels = np.array([Image.open(answer["path"]) for answer in answers])
    expected = keras.saving.load_model(folder / "classifier.keras")(pixels)["embedding"]
    np.testing.assert_allclose([answer["embedding"] for answer in answers], expected, atol=1e-4)


def one_of_each(folder):
    return [folder / "data" / name / f"{number}.png" for number, name in enumerate(CLASSES)]


@pytest.mark.parametrize("kind", ["whole", pytest.param("tiled", marks=pytest.mark.slow)])
def test_a_server_and_a_device_answer_as_predict_does(kind, images, bare_python, request, tmp_path):
    folder = request.getfixturevalue(kind)
    run("trainers.predict", f"--run={folder}", f"--data={images}", f"--out={tmp_path}/answers.csv")
    rows = list(csv.DictReader((tmp_path / "answers.csv").read_text("utf-8").splitlines()))
    files, labels = [images / row["path"] for row in rows], [row["label"] for row in rows]
    confidences = [float(row["confidence"]) for row in rows]
    assert len(rows) == 6 and len(set(labels)) > 1 and min(confidences) < 0.95

    done = bare_python(ROOT / "examples/edge_classify.py", folder / "classifier.tflite", *files)
    assert not done.returncode, done.stderr
    _, on_device, how_sure = zip(*(line.split("\t") for line in done.stdout.splitlines()), strict=True)
    assert list(on_device) == labels
    np.testing.assert_allclose(np.array(how_sure, float), confidences, atol=1e-3)

    served = signature_of(folder)(tf.constant([file.read_bytes() for file in files]))
    assert [label.decode() for label in served["label"].numpy()] == labels
    shares = served["probabilities"].numpy()
    how_sure = np.maximum(shares, 1 - shares).min(axis=1) if kind == "tiled" else shares.max(axis=1)
    np.testing.assert_allclose(how_sure, confidences, atol=0.01)


def test_a_version_has_what_the_server_reads_and_no_spare_weights(whole, tiled):
    for version in (tiled / "saved_model/1", whole / "saved_model/1"):
        subprocess.run([sys.executable, "-I", ROOT / "tests/replay.py", version], check=True)
    text = (whole / "saved_model/models.config").read_text()
    (config,) = text_format.Parse(text, model_server_config_pb2.ModelServerConfig()).model_config_list.config
    assert (config.name, config.base_path, config.model_platform) == ("classifier", "/models/classifier", "tensorflow")
    assert json.loads((version / "assets.extra/metadata.json").read_text())["classes"] == CLASSES
    saved = sum(np.prod(shape) for _, shape in tf.train.list_variables(str(version / "variables/variables")))
    assert saved < 1.01 * keras.saving.load_model(whole / "classifier.keras").count_params()


def test_versions_are_added_and_nothing_is_rewritten(whole, tmp_path):
    base = shutil.copytree(whole, tmp_path / "run") / "saved_model"
    (base / "9").mkdir()
    (base / "models.config").write_text("edited")
    assert export(tmp_path / "run", ["saved_model"])[0].path == base / "10"
    assert sorted(path.name for path in base.iterdir()) == ["1", "10", "9", "models.config"]
    assert not list((base / "9").iterdir()) and (base / "models.config").read_text() == "edited"


def test_the_rest_client_against_a_stand_in(whole):
    signature = signature_of(whole)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/models/classifier:predict"
            instances = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["instances"]
            found = signature(tf.constant([base64.b64decode(one["b64"], validate=True) for one in instances]))
            columns = [values.numpy().tolist() for values in found.values()]
            rows = [dict(zip(found, row, strict=True)) for row in zip(*columns, strict=True)]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"predictions": rows}, default=bytes.decode).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1/models/classifier"
        assert_answers_are_right(client("rest_client.py", url, *one_of_each(whole)), whole)


def test_the_grpc_client_against_a_stand_in(whole):
    signature = signature_of(whole)

    class Service(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            assert request.model_spec.name == "classifier"
            found = signature(**{key: tf.constant(tf.make_ndarray(tensor)) for key, tensor in request.inputs.items()})
            return predict_pb2.PredictResponse(outputs={key: tf.make_tensor_proto(one) for key, one in found.items()})

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Service(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        assert_answers_are_right(client("grpc_client.py", address, "classifier", *one_of_each(whole)), whole)
    finally:
        server.stop(None)


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on PATH")
def test_the_real_server_answers(whole, tmp_path):
    """Through a socket file and so without REST, since the server opens a port on every network interface."""
    flags = ["--port=0", f"--grpc_socket_path={tmp_path}/s", "--model_name=classifier", "--enable_batching"]
    flags += ["--enable_per_model_batching_parameters", f"--model_base_path={whole}/saved_model"]
    with subprocess.Popen(["tensorflow_model_server", *flags]) as server:
        try:
            grpc.channel_ready_future(grpc.insecure_channel(address := f"unix:{tmp_path}/s")).result(timeout=60)
            assert_answers_are_right(client("grpc_client.py", address, "classifier", *one_of_each(whole)), whole)
        finally:
            server.kill()
