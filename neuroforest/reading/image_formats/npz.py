"""NumPy's .npz, with inputs and labels under any of the usual names."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from neuroforest.reading.image_formats.layout import channels_first
from neuroforest.training.data import Dataset

INPUT_NAMES = ("x", "images", "inputs", "data", "arr_0")
LABEL_NAMES = ("y", "labels", "targets", "target", "arr_1")
TRAIN_PATTERNS = ("{}_train", "train_{}", "{}")  # beside x_train, a plain x may hold the test rows too
TEST_PATTERNS = ("{}_test", "test_{}")


def read(path: Path, labelled: bool) -> list[Dataset]:
    arrays = _load(path)
    parts = []
    for patterns in (TRAIN_PATTERNS, TEST_PATTERNS):
        name = _first_present(arrays, patterns, INPUT_NAMES)
        if name is None:
            continue
        inputs = _as_inputs(path, name, arrays[name])
        label_name = _first_present(arrays, patterns, LABEL_NAMES)
        if label_name is None and labelled:
            raise ValueError(f"{path} has no labels (such as y) for {name}; it holds {', '.join(arrays)}")
        labels: np.ndarray = np.zeros(len(inputs), np.int64) if label_name is None else arrays[label_name]
        if labels.shape[1:] == (1,):
            labels = labels[:, 0]
        if labels.ndim != 1:
            raise ValueError(f"{label_name} in {path} must hold one label per row, but has shape {list(labels.shape)}")
        if labels.dtype.kind not in "biufSU":
            raise ValueError(f"{label_name} in {path} must hold numbers or text, but is {labels.dtype}")
        parts.append(Dataset(inputs, np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels))
    if not parts:
        raise ValueError(f"{path} must hold x and y, or x_train, y_train, x_test and y_test; it holds {list(arrays)}")
    return parts


def _load(path: Path) -> dict[str, np.ndarray]:
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not a complete .npz file")
    try:
        with np.load(path, allow_pickle=False) as archive:
            return {name.lower(): archive[name] for name in archive}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} cannot be read: {error}") from error


def _first_present(arrays: dict[str, np.ndarray], patterns: tuple[str, ...], names: tuple[str, ...]) -> str | None:
    candidates = (pattern.format(name) for pattern in patterns for name in names)
    return next((candidate for candidate in candidates if candidate in arrays), None)


def _as_inputs(path: Path, name: str, array: np.ndarray) -> np.ndarray:
    """A table [N, F], signals [N, C, L] or images [N, C, H, W]."""
    if array.dtype.kind not in "buif" or not 2 <= array.ndim <= 4:
        raise ValueError(
            f"{name} in {path} must hold numbers in 2 to 4 dimensions, but is {array.dtype} {list(array.shape)}"
        )
    if array.ndim == 2:
        return array
    if not np.isfinite(array).all():
        raise ValueError(f"{name} in {path} holds NaN or infinity")
    is_image = array.ndim == 4 or array.dtype == np.uint8 or array.shape[1] == array.shape[2]
    if not is_image:
        return array.astype(np.float32, copy=False)
    is_bytes = array.dtype.kind in "ui" and array.size and array.min() >= 0 and 1 < array.max() <= 255
    return channels_first(array.astype(np.uint8 if is_bytes or array.dtype == np.uint8 else np.float32, copy=False))
