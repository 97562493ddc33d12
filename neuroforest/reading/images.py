"""Readers for a folder of idx files (MNIST's format), a folder of CIFAR files, and NumPy's .npz."""

from dataclasses import replace
from pathlib import Path

from neuroforest.reading.image_formats import cifar, idx, npz
from neuroforest.training.data import Dataset


def read_images(path: Path, labelled: bool = True) -> Dataset:
    """Images [N, channels, height, width] with their labels, and the test set if the files have one.

    An .npz may also hold signals or a table. Unless `labelled`, labels may be missing and are then zeros.
    """
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    parts = _read_folder(path, labelled) if path.is_dir() else npz.read(path, labelled)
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


def _read_folder(folder: Path, labelled: bool) -> list[Dataset]:
    """The training set, the test set, or both in that order. Archives unpack into a folder of their own."""

    def read(place: Path) -> list[Dataset]:
        return idx.read(place, labelled) or cifar.read(place)

    if parts := read(folder):
        return parts
    inner = [place for place in sorted(folder.iterdir()) if place.is_dir() and (idx.find(place) or cifar.find(place))]
    if len(inner) > 1:
        raise ValueError(f"{folder} holds several data sets; name one of {', '.join(place.name for place in inner)}")
    if not inner:
        raise ValueError(
            f"{folder} holds neither idx files (such as train-images-idx3-ubyte.gz) "
            "nor unpacked CIFAR files (such as data_batch_1 or train.bin)"
        )
    return read(inner[0])
