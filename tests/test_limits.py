"""Input past the limits is refused unread: in a process that may have little memory and little time."""

import resource
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image

from keras_ssl.data.decode import decode
from tests.helpers import ROOT, save_pictures

LOAD = """
import sys
from absl import flags
from export.command import run_command
from trainers.inputs import load_parts, read_parts, report_skipped, skipped_in
from keras_ssl.data.tiles import Tiling
run_command(
    lambda data: report_skipped(skipped_in(load_parts(read_parts(data, None), 8, data, Tiling()))),
    flags.FlagValues(), "", takes_arguments=True,
)
"""


def loaded_under_caps(data):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    command = ["env", "OPENBLAS_NUM_THREADS=1", sys.executable, "-c", LOAD, data]
    return subprocess.run(command, cwd=ROOT, preexec_fn=cap, capture_output=True, text=True)


def test_an_image_of_too_many_pixels_is_skipped_and_named(tmp_path):
    contents = bytearray((save_pictures(tmp_path, ["a.png", "b.png"]) / "a.png").read_bytes())
    contents[16:24] = struct.pack(">II", 20_000, 20_000)
    contents[29:33] = struct.pack(">I", zlib.crc32(contents[12:29]))
    (tmp_path / "huge.png").write_bytes(contents)
    outcome = loaded_under_caps(tmp_path)
    assert outcome.returncode == 0, outcome.stderr
    assert "2 train images" in outcome.stdout and "huge.png: it has more than 250,000,000 pixels" in outcome.stdout


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_phones_largest_photo_is_within_the_limit(tmp_path):
    Image.new("L", (16_320, 12_240), 90).save(tmp_path / "a.jpg")
    assert (decode(str(tmp_path / "a.jpg"), 32) == 90).all()


@pytest.mark.parametrize("name", ["list.csv", "boxes.json"])
def test_too_large_a_listing_is_refused(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(2_100_000_000)
    outcome = loaded_under_caps(tmp_path / name)
    assert outcome.returncode == 2
    assert "has 2.1 GB, and a manifest or a COCO file may have 2." in outcome.stderr


def test_running_out_of_memory_is_said_in_a_line(tmp_path):
    with (tmp_path / "list.csv").open("wb") as file:
        file.truncate(1_500_000_000)
    outcome = loaded_under_caps(tmp_path / "list.csv")
    assert outcome.returncode == 1 and outcome.stderr.startswith("Error: Out of memory.")
