import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from neuroforest.cli import main
from neuroforest.reading.image_formats import single_images
from neuroforest.reading.images import read_images
from neuroforest.training.data import Dataset
from neuroforest.training.fit import fit
from tests.training.samples import quick, quick_flags, stripes

GREYS = np.kron(np.uint8([[0, 51, 102], [153, 204, 255]]), np.ones((8, 8), np.uint8))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, image=GREYS, **settings):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(name, **settings)
    return Path(name)


def labels(*names):
    for name in names:
        saved(f"data/{name}.png")
    dataset = read_images(Path("data"))
    return dataset.targets.tolist(), dataset.test and dataset.test.targets.tolist()


@pytest.mark.parametrize("channels", [1, 3])
def test_every_mode_gives_the_same_pixels(channels):
    grey = Image.fromarray(GREYS)
    ink = np.dstack([np.zeros_like(GREYS)] * 3 + [255 - GREYS])
    paths = [saved(f"{mode}.png", grey.convert(mode)) for mode in ("L", "LA", "P", "RGB", "RGBA")]
    paths += [saved("ink.png", ink), saved("a.tif", grey.convert("CMYK")), saved("a.gif"), saved("a.BMP")]
    paths += [saved("a.webp", lossless=True), saved("misnamed.jpg", format="PNG")]
    paths += [saved(f"deep.{suffix}", GREYS * np.uint16(257)) for suffix in ("png", "tif", "pgm")]
    paths += [saved("big-endian.tif", (GREYS * np.uint16(257)).astype(">u2")), saved("f.tif", GREYS / np.float32(255))]
    for path, pixels in zip(paths, single_images.load(paths, (channels, 16, 24))):
        np.testing.assert_allclose(pixels, np.stack([GREYS] * channels), atol=1e-4, err_msg=str(path))


def test_dark_deep_images_keep_their_detail():
    (pixels,) = single_images.load([saved("dark.png", GREYS.astype(np.uint16))], (1, 16, 24))
    np.testing.assert_allclose(pixels[0] * 257, GREYS, atol=1e-3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(6, 1), (3, 2), (8, 3)])
def test_an_image_is_turned_upright(suffix, orientation, turns):
    exif = Image.Exif()
    exif[274] = orientation
    image = Image.fromarray(np.rot90(GREYS, turns)).convert("RGB")
    paths = [saved(f"a.{suffix}", image, exif=exif, **({} if suffix == "tif" else {"quality": 100}))]
    assert single_images.common_shape(paths, 64) == (3, 16, 24)
    np.testing.assert_allclose(single_images.load(paths, (1, 16, 24))[0, 0], GREYS, atol=4)


def test_the_shape_is_the_median_within_the_limit():
    paths = [saved(f"{side}.png", np.zeros((side, 2 * side), np.uint8)) for side in (1, 50, 400)]
    assert single_images.common_shape(paths, 1000) == (1, 50, 100)
    assert single_images.common_shape([*paths, saved("c.png", np.zeros((50, 100, 3), np.uint8))], 64) == (3, 32, 64)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("007/a 7/a 7/more/b NA/a", (["007", "7", "7", "NA"], None)),
        ("pets/Train/a/1 pets/Train/b/1 pets/test/b/1 pets/val/a/1 __MACOSX/pets/1", (["a", "b"], ["b"])),
        ("training_set/a/1 training_set/b/1 valid/a/1 test/unlabelled", (["a", "b"], ["a"])),
        ("train/a/1 train/b/1", (["a", "b"], None)),
        ("car/1 train/1 test/1", (["car", "test", "train"], None)),
    ],
)
def test_layouts(names, expected):
    assert labels(*names.split()) == expected


@pytest.mark.parametrize("names", ["1 2", "a/1 a/2", "train/cat.1 test/cat.2"])
def test_images_with_no_classes_are_refused(names):
    with pytest.raises(ValueError, match="a folder for each"):
        labels(*names.split())


def test_hidden_files_are_passed_over_and_stray_ones_listed():
    labels("a/1", "b/1", "preview", "a/.ipynb_checkpoints/1")
    for name in ("a/._1.png", ".DS_Store", "b/notes.txt"):
        Path("data", name).write_text("no image")
    os.symlink(".", "data/a/circle")
    dataset = read_images(Path("data"))
    assert len(dataset) == 2
    assert [note.split(": ")[1] for note in dataset.notes] == ["b/notes.txt", "preview.png"]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize("share", [0, 0.1, 0.7])
def test_a_broken_image_is_named(suffix, share):
    saved("data/a/1.png")
    path = saved(f"data/b/broken.{suffix}", np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8))
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(ValueError, match=str(path)):
        read_images(Path("data"))


@pytest.mark.parametrize("model", ["forest", "grcan"])
def test_folders_are_trained_on_and_predicted(model, capsys):
    def predict(*argv):
        capsys.readouterr()
        assert main(["predict", "run", *argv]) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=str)

    dataset = stripes(140)
    for row, (pixels, label) in enumerate(zip(dataset.inputs, dataset.targets)):
        image = Image.fromarray(pixels[0]).resize((16 + row % 3 * 8,) * 2 if row < 120 else (90, 70))
        saved(
            f"{'data' if row < 120 else 'new'}/0{label}/{row}.{('png', 'JPG')[row % 5 == 0]}",
            image.convert("RGB" if row % 7 == 0 else "L"),
        )
    assert main(["train", "data", "--test", "new", "--out", "run", "--image-size", "8", *quick_flags(model)]) == 0
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert (metrics["classes"], metrics["test_rows"]) == (["00", "01"], 20)
    assert metrics["accuracy"] > 0.9

    found = predict("new")
    assert found["file"].tolist() == sorted(map(str, Path("new").glob("*/*")))
    assert (found["prediction"] == found["file"].str[4:6]).mean() == metrics["accuracy"]
    assert predict(found["file"][19], "--device", "cpu", found["file"][0]).equals(
        found.iloc[[19, 0]].reset_index(drop=True)
    )
    assert main(["predict", "run", "new", "absent.png", "--out", "out.csv"]) == 1
    assert "absent.png: No such file" in capsys.readouterr().err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (stripes().inputs / 16, "pixels of up to about"),
        (stripes().inputs[:, 0], "rows of shape [8, 8]"),
        (stripes().inputs[:, 0, 0], "takes a table"),
    ],
)
def test_a_model_of_other_inputs_refuses_image_files(inputs, message, capsys):
    fit(Dataset(inputs, stripes().targets), quick(epochs=1)).save("run")
    assert main(["predict", "run", str(saved("a.png"))]) == 1
    assert message in capsys.readouterr().err
