"""Tests on public data sets, which are not part of the project."""

import json
import shutil

import numpy as np
import png
import pytest
from PIL import Image

from keras_ssl.data.decode import decode, open_upright
from keras_ssl.data.sources import read_samples
from keras_ssl.data.tiles import Tiling, decode_tiled
from tests.helpers import assert_interfaces_agree, run


@pytest.fixture(scope="module")
def tissue_run(real_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("kather")
    run("trainers.run", "--method=simclr", f"--data={real_data}/kather", "--epochs=6", f"--out={out}")
    return out


@pytest.mark.slow
def test_it_learns_on_tissue(tissue_run):
    result = json.loads((tissue_run / "result.json").read_text())
    assert (result["knn_queries"], result["collapsed"]) == (1000, False)
    assert result["knn_top1"] > result["knn_top1_untrained"] + 0.05


@pytest.mark.slow
def test_interfaces_agree_on_photos_tiles_and_every_kind_of_png(real_data, tissue_run, tmp_path):
    data = tmp_path / "data"
    for name in ("exif", "pngsuite"):
        shutil.copytree(real_data / "formats" / name, data / name)
    for source in ("kather/test", "bccd", "ebhi"):
        for path in sorted((real_data / source).rglob("*.jpg"))[::60]:
            shutil.copy(path, data / path.name)
    Image.open(path).resize((4000, 3000)).save(data / "large.jpg")
    assert_interfaces_agree(tissue_run, data, tmp_path)
    assert not np.load(tmp_path / "embed.npz")["skipped"].size


def test_every_kind_of_png_gives_the_pixels_of_another_decoder(real_data):
    samples = read_samples(f"{real_data}/formats/pngsuite")
    assert len(samples) > 150
    for sample in samples:
        (reader := png.Reader(sample.source)).preamble()
        reader.sbit = None  # a hint, which viewers pass over
        width, height, rows, facts = reader.asRGBA()
        colours, alpha = np.split(np.reshape(list(rows), (height, width, 4)) / (2 ** facts["bitdepth"] - 1), [3], 2)
        on_white = 255 * (colours * alpha + 1 - alpha)
        np.testing.assert_allclose(open_upright(sample.source), on_white, atol=1.6, err_msg=sample.name)


def test_all_eight_orientations_come_out_upright(real_data):
    first, *others = (decode(sample.source, 32).astype(int) for sample in read_samples(f"{real_data}/formats/exif"))
    assert len(others) == 7
    assert max(np.abs(other - first).mean() for other in others) < 3


def test_original_tiff_tiles_are_read(real_data):
    samples = read_samples(f"{real_data}/formats/tiff")
    assert len(samples) == 8
    for sample in samples:
        np.testing.assert_array_equal(decode(sample.source, 150), Image.open(sample.source).convert("RGB"))


def test_an_aperio_slide_is_cut_into_its_own_pixels(real_data):
    (sample,) = read_samples(f"{real_data}/formats/slide.svs")
    tiles = np.concatenate([result.images for result in decode_tiled([sample], 224, Tiling(mpp=0.499))])
    assert 20 < len(tiles) < 0.6 * 13 * 10, "most of this slide is glass"
    squares = np.asarray(Image.open(sample.source))[: 13 * 224, : 9 * 224].reshape(13, 224, 9, 224, 3).swapaxes(1, 2)
    assert np.abs(squares.astype(int) - tiles[len(tiles) // 2]).mean(axis=(2, 3, 4)).min() < 2
