"""Predicting image files, with a line for each that names it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from neuroforest.cli.output import Batch
from neuroforest.reading.image_formats import single_images
from neuroforest.reading.images import packed_sets
from neuroforest.reports.console import listed, printable_path, tell
from neuroforest.training.arrays import BRIGHT_BYTE, ArrayEncoder
from neuroforest.training.predictor import Predictor

IMAGES_AT_ONCE = 256


def image_files(sources: Sequence[str]) -> list[Path]:
    """The images that `sources` name or hold, in order. None if they are one source of another kind."""
    images, others = [], []
    for source in map(Path, sources):
        if not source.is_dir():
            found = [source]
        else:
            found = (
                []
                if str(source) == "digits" == sources[0] or packed_sets(source)
                else [*single_images.files_below(source)]
            )
        own = [path for path in found if single_images.is_image(path)]
        if not own and len(sources) > 1:
            raise ValueError(f"{source} is no image file and holds none; only images can be predicted several at once")
        images += own
        others += [printable_path(path) for path in found if not single_images.is_image(path)]
    if images and others:
        tell(f"left out files that are not of a known image type: {listed(others, 3)}")
    return images


def predict_images(predictor: Predictor, paths: list[Path], keep: Sequence[str]) -> Iterator[Batch]:
    encoder = predictor.encoder.inputs
    if not isinstance(encoder, ArrayEncoder):
        raise ValueError(f"the model takes a table, and {paths[0]} is an image")
    if keep:
        raise ValueError("images have no columns to --keep; each line names its file")
    usual = encoder.usual_largest
    for start in range(0, len(paths), IMAGES_AT_ONCE):
        batch = paths[start : start + IMAGES_AT_ONCE]
        names = pd.DataFrame({"file": [printable_path(path) for path in batch]})
        pixels = single_images.load(batch, encoder.source_shape)
        if usual <= BRIGHT_BYTE and pixels.mean() > 2 * usual:
            raise ValueError(
                f"the model learnt from pixels of up to about {usual:.2g}, and image files such as {batch[0]} hold 0 "
                "to 255. Train it on image files, or scale these yourself and pass an .npz"
            )
        yield names, predictor.predict(pixels)
