import itertools
import os

import numpy as np
from PIL import Image

from keras_ssl.data.decode import decode_all
from keras_ssl.data.sample import Sample
from keras_ssl.parallel import in_processes, on_threads


def test_threads_keep_the_order_and_stay_close_to_their_reader():
    started = []
    results = on_threads(lambda task: started.append(task) or -task, itertools.count(), 3)
    assert list(itertools.islice(results, 20)) == [-task for task in range(20)]
    results.close()
    assert 20 < len(started) < 30


def test_processes_follow_the_callers_working_folder(tmp_path, monkeypatch):
    assert os.getpid() not in in_processes(lambda _: os.getpid(), range(4))
    monkeypatch.chdir(tmp_path)
    assert list(in_processes(os.path.abspath, "ab")) == [str(tmp_path / name) for name in "ab"]


def test_many_files_keep_their_rows_when_processes_decode_them(tmp_path):
    for shade in range(7):
        Image.new("L", (4, 4), shade).save(tmp_path / f"{shade}.png")
    (tmp_path / "3.png").write_bytes(b"")
    samples = [Sample(str(number), f"{tmp_path}/{number % 7}.png") for number in range(2100)]
    parts = list(decode_all(samples, 4))
    readable = [number for number in range(2100) if number % 7 != 3]
    assert [int(sample.name) for part in parts for sample in part.samples] == readable
    assert np.concatenate([part.images for part in parts])[:, 0, 0, 0].tolist() == [number % 7 for number in readable]
    assert [int(name) for part in parts for name in part.skipped] == list(range(3, 2100, 7))
