"""A folder of image files for each class, perhaps inside train/ and test/."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from neuroforest.reading.image_formats import single_images
from neuroforest.reports.console import listed, printable_path
from neuroforest.training.data import Dataset

LONGEST_SIDE = 64
_PART = r"(?i)(.*[\W_])?({})([\W_]?(set|data|images))?"
TRAIN, TEST, VALIDATION = (re.compile(_PART.format(name)) for name in ("train(ing)?", "test(ing)?", "val(id(ation)?)?"))

Classes = dict[Path, list[Path]]  # each folder's images


def read(folder: Path, size: int | Sequence[int]) -> list[Dataset]:
    """The training set and any test set, or nothing if there is no image file.

    `size` is the most that a side may measure, or the shape of the training images that these will test.
    """
    found = list(single_images.files_below(folder))
    images = [path for path in found if single_images.is_image(path)]
    if not images:
        return []
    parts = _parts(folder, images, testing=not isinstance(size, int))
    paths = [[path for own in classes.values() for path in own] for classes in parts]
    shape = single_images.common_shape(paths[0], size) if isinstance(size, int) else size
    datasets = [
        Dataset(
            single_images.load(own, shape),
            np.array([printable_path(place.name) for place, members in classes.items() for _ in members], dtype=object),
        )
        for classes, own in zip(parts, paths)
    ]
    used = {path for own in paths for path in own}
    left_out = {
        "files that are not of a known image type": [path for path in found if not single_images.is_image(path)],
        "images outside the training and test classes": [path for path in images if path not in used],
    }
    notes = [
        f"left out {len(own):,} {what}: {listed([printable_path(path.relative_to(folder)) for path in own], 3)}"
        for what, own in left_out.items()
        if own
    ]
    return [replace(datasets[0], notes=tuple(notes)), *datasets[1:]]


def _parts(folder: Path, images: list[Path], *, testing: bool) -> list[Classes]:
    inner = _by_folder(folder, images)
    while len(inner) == 1 and (deeper := _by_folder(*next(iter(inner.items())))):  # as an archive unpacks
        inner = deeper

    def classes_in(name: re.Pattern[str]) -> list[Classes]:
        named = (_by_folder(place, own) for place, own in inner.items() if name.fullmatch(place.name))
        return [classes for classes in named if classes]

    trains, tests = classes_in(TRAIN), classes_in(TEST) or classes_in(VALIDATION)
    if any(len(classes) > 1 for classes in trains):  # else it is the class of trains
        if len(trains) > 1 or len(tests) > 1:
            raise ValueError(f"{folder} holds several training or test sets; name one as DATA and one as --test")
        return (tests or trains) if testing else trains + tests
    only_parts = all(any(name.fullmatch(place.name) for name in (TRAIN, TEST, VALIDATION)) for place in inner)
    if not inner or (not testing and (only_parts or len(inner) < 2)):
        raise ValueError(
            f"{folder} holds neither idx or CIFAR files nor images in a folder for each class, such as cat/ and dog/"
        )
    return [inner]


def _by_folder(folder: Path, images: list[Path]) -> Classes:
    """The images in and below each of `folder`'s own folders."""
    depth = len(folder.parts)
    by_name: dict[str, list[Path]] = {}
    for path in images:
        if len(path.parts) > depth + 1:
            by_name.setdefault(path.parts[depth], []).append(path)
    return {folder / name: own for name, own in by_name.items()}
