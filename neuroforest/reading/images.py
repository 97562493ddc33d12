"""Readers for a folder of idx files (MNIST's format), of CIFAR files or of images by class, and NumPy's .npz."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from neuroforest.reading.image_formats import cifar, class_folders, idx, npz, single_images
from neuroforest.training.data import Dataset


def read_images(path: Path, labelled: bool = True, size: int | Sequence[int] | None = None) -> Dataset:
    """Images [N, channels, height, width] with their labels, and the test set if the files have one.

    An .npz may also hold signals or a table. Unless `labelled`, labels may be missing and are then zeros.
    `size` is for image files: the most that a side may measure, or the very shape to give them.
    """
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    parts = (
        _read_folder(path, labelled, size or class_folders.LONGEST_SIDE) if path.is_dir() else npz.read(path, labelled)
    )
    for part in parts:
        if len(part.inputs) != len(part.targets):
            raise ValueError(f"{path} has {len(part.inputs)} inputs but {len(part.targets)} labels")
        if part.inputs.size == 0:
            raise ValueError(f"{path} has no data: its inputs have shape {list(part.inputs.shape)}")
    if len(parts) == 1:
        return parts[0]
    train, test = parts
    if train.inputs.shape[1:] != test.inputs.shape[1:]:
        raise ValueError(
            f"{path} has training inputs of shape {list(train.inputs.shape[1:])} "
            f"but test inputs of shape {list(test.inputs.shape[1:])}"
        )
    return replace(train, test=test)


def packed_sets(folder: Path) -> list[Path]:
    """`folder` if it holds idx or CIFAR files, or else those of its folders that do: archives unpack into one."""

    def is_set(place: Path) -> bool:
        return place.is_dir() and bool(idx.find(place) or cifar.find(place))

    return [folder] if is_set(folder) else list(filter(is_set, single_images.entries(folder)))


def _read_folder(folder: Path, labelled: bool, size: int | Sequence[int]) -> list[Dataset]:
    """The training set, the test set, or both in that order."""
    places = packed_sets(folder)
    if len(places) > 1:
        raise ValueError(f"{folder} holds several data sets; name one of {', '.join(place.name for place in places)}")
    parts = (idx.read(places[0], labelled) or cifar.read(places[0])) if places else class_folders.read(folder, size)
    if not parts:
        raise ValueError(
            f"{folder} holds neither idx files (such as train-images-idx3-ubyte.gz), "
            "unpacked CIFAR files (such as data_batch_1 or train.bin) nor images (such as cat/1.jpg)"
        )
    return parts
