"""CIFAR-10 and CIFAR-100, in the binary version or the Python one. CIFAR-100 gives its 100 fine labels."""

import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neuroforest.training.data import Dataset

IMAGE_SHAPE = (3, 32, 32)
IMAGE_BYTES = 3 * 32 * 32


class Version(NamedTuple):
    train: str  # a glob pattern
    test: str
    names: str
    classes: int
    label_bytes: int = 0  # before each image of a binary file; the last is the label


VERSIONS = (
    Version("data_batch_[0-9].bin", "test_batch.bin", "batches.meta.txt", 10, label_bytes=1),
    Version("train.bin", "test.bin", "fine_label_names.txt", 100, label_bytes=2),
    Version("data_batch_[0-9]", "test_batch", "batches.meta", 10),
    Version("train", "test", "meta", 100),
)

# All that a pickle of NumPy arrays refers to, from Python 2's to today's.
ARRAY_GLOBALS = {
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy.core.numeric", "_frombuffer"),
    ("numpy._core.numeric", "_frombuffer"),
}


class _ArrayUnpickler(pickle.Unpickler):
    """An ordinary unpickler would run whatever code a downloaded file names."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ARRAY_GLOBALS:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only arrays are allowed")
        return super().find_class(module, name)


def _files(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if path.is_file())


def find(folder: Path) -> Version | None:
    return next((each for each in VERSIONS if _files(folder, each.train) or _files(folder, each.test)), None)


def read(folder: Path) -> list[Dataset]:
    version = find(folder)
    if version is None:
        return []
    names = _class_names(folder / version.names, version)
    parts = []
    for paths in filter(None, [_files(folder, version.train), _files(folder, version.test)]):
        images, labels = zip(*(_read_batch(path, version) for path in paths))
        parts.append(Dataset(np.concatenate(images).reshape(-1, *IMAGE_SHAPE), names[np.concatenate(labels)]))
    return parts


def _read_batch(path: Path, version: Version) -> tuple[np.ndarray, np.ndarray]:
    if version.label_bytes:
        data, record = np.fromfile(path, np.uint8), version.label_bytes + IMAGE_BYTES
        if len(data) % record:
            raise ValueError(f"{path} must hold whole records of {record} bytes, but has {len(data)} bytes")
        records = data.reshape(-1, record)
        images, labels = records[:, version.label_bytes :], records[:, version.label_bytes - 1]
    else:
        entries = _unpickle(path)
        images = np.asarray(entries.get("data"))
        labels = np.asarray(entries.get("fine_labels", entries.get("labels")))
        if images.dtype != np.uint8 or labels.ndim != 1 or images.shape != (len(labels), IMAGE_BYTES):
            raise ValueError(f"{path} must hold 'data', {IMAGE_BYTES} bytes per image, and a label for each")
    if not np.isin(labels, np.arange(version.classes)).all():
        raise ValueError(f"{path} has a label outside 0 to {version.classes - 1}")
    return images, labels.astype(np.int64)


def _class_names(path: Path, version: Version) -> np.ndarray:
    """The names that come with the data, or else the labels' numbers."""
    if not path.is_file():
        return np.arange(version.classes)
    if version.label_bytes:
        names = path.read_text(encoding="utf-8-sig").split()
    else:
        entries = _unpickle(path)
        names = [_text(name) for name in entries.get("fine_label_names", entries.get("label_names", []))]
    if len(names) != version.classes:
        raise ValueError(f"{path} must name {version.classes} classes, but names {len(names)}")
    return np.array(names)


def _unpickle(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            entries = _ArrayUnpickler(file, encoding="latin1").load()
        return {_text(key): value for key, value in entries.items()}
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(f"{path} is not a CIFAR file: {error}") from error


def _text(value: str | bytes) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else value
