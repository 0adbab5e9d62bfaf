"""The docs' links, commands and examples."""

import contextlib
import copy
import importlib
import re
import shlex
import sys

import keras
import numpy as np
import pytest

from export.keras_file import save_encoder
from keras_ssl import backbones
from keras_ssl.backbones.weights import fetch_imagenet
from tests.helpers import ROOT, pictures, run, sweep, textured
from trainers.training_command import requested_settings

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("python -m "))
    return [shlex.split(line, comments=True)[2:] for line in lines]


def flags_of(module):
    return copy.deepcopy(importlib.import_module(module).FLAGS)


@each_page
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        assert (target := (page.parent / file).resolve() if file else page).exists(), file
        if anchor:
            headings = re.findall("^#+ (.*)", PAGES[target], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@each_page
def test_commands_have_valid_flags(page):
    for module, *arguments in commands(page):
        rest = (values := flags_of(module))([module, *arguments])
        assert rest == [module] or module == "trainers.compare"
        if module in ("trainers.run", "trainers.finetune"):
            assert "method" in requested_settings(values)


def test_the_reference_lists_each_commands_flags_and_no_others():
    sections = dict(re.findall(r"### (\S+)\n(.*?)(?=\n##)", PAGES[ROOT / "docs" / "reference.md"], re.DOTALL))
    assert len(sections) == 7
    for module, text in sections.items():
        shared = set(flags_of("trainers.run")) if module == "trainers.finetune" else set()
        assert set(re.findall(r"`--(\w+)", text)) == set(flags_of(module)) - shared


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setattr(backbones, "pretrained", lambda name: backbones.create("resnet_mini", 32, width=4))
    save_encoder(backbones.pretrained("any"), 32, tmp_path / "runs" / "byol-photos")
    images = pictures(8, 32)
    names = {"images": images, "labels": np.arange(8) % 2, "masks": images[..., 0] // 128, "keras": keras}
    with contextlib.chdir(tmp_path):
        for block in blocks(page, "python"):
            exec(block, names := names | {"keras_ssl": sys.modules["keras_ssl"]})
    assert np.isfinite(names["encoder"](images)).all()


@pytest.mark.parametrize("example", sweep(["own_encoder", "own_method"], "own_encoder"))
def test_an_example_writes_an_encoder(example, tmp_path):
    run(f"examples.{example}", tmp_path / "encoder.keras")
    embeddings = keras.saving.load_model(tmp_path / "encoder.keras")(pictures(4)).numpy()
    assert np.isfinite(embeddings).all() and embeddings.std(axis=0).max() > 0


@pytest.mark.slow
def test_the_readmes_commands_run_in_turn(real_data, tmp_path):
    """As they stand but for their length, so with published weights."""
    fetch_imagenet("resnet50"), fetch_imagenet("mobilenet_v3_small")
    names = [f"labelled/{number % 2}/{number}.png" for number in range(24)]
    for number, name in enumerate(names):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        textured(number % 2, number).save(tmp_path / name)
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *(f"{name},{name[9]}" for name in names)]))
    for folder in ("photos", "new_cases"):
        (tmp_path / folder).symlink_to(tmp_path / "labelled" / "0")
    for module, *arguments in commands(ROOT / "README.md"):
        run(module, *arguments, *["--epochs=2"] * (module in ("trainers.run", "trainers.finetune")), cwd=tmp_path)
    for output in ("photos.npz", "predictions.csv", "runs/classify-labels/classifier_float16.tflite"):
        assert (tmp_path / output).stat().st_size
