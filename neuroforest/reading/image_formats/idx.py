"""The idx format of MNIST and Fashion-MNIST, plain or gzipped."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from neuroforest.reading.image_formats.layout import channels_first
from neuroforest.training.data import Dataset

FILE_NAME = re.compile(r"(?P<set>[^.].*)[-_.](?P<role>images|labels)[-_.]idx\d[-_.]\w+(\.gz)?")
TEST_SET = re.compile(r"(t10k|test)$")
GZIP_MAGIC = b"\x1f\x8b"
ELEMENT_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def find(folder: Path) -> dict[str, dict[str, Path]]:
    """The files of each set by role, such as {"train": {"images": ..., "labels": ...}}."""
    sets: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.iterdir()):
        if path.is_file() and (match := FILE_NAME.fullmatch(path.name)):
            sets.setdefault(match["set"], {}).setdefault(match["role"], path)
    return sets


def read(folder: Path, labelled: bool) -> list[Dataset]:
    sets = find(folder)
    tests = [name for name in sets if TEST_SET.search(name)]
    trains = [name for name in sets if name not in tests]
    if len(trains) > 1 or len(tests) > 1:
        raise ValueError(f"{folder} must hold one training set and at most one test set, but has {', '.join(sets)}")
    return [_read_set(folder, name, sets[name], labelled) for name in trains + tests]


def _read_set(folder: Path, name: str, files: dict[str, Path], labelled: bool) -> Dataset:
    for role in ("images", "labels") if labelled else ("images",):
        if role not in files:
            raise ValueError(f"{folder} has no {role} file for the set {name!r}")
    images = _read_array(files["images"], dimensions=(3, 4))
    labels = _read_array(files["labels"], dimensions=(1,)) if "labels" in files else np.zeros(len(images))
    if images.dtype != np.uint8:
        images = images.astype(np.float32)
    return Dataset(channels_first(images), labels.astype(np.int64))


def _read_array(path: Path, dimensions: tuple[int, ...]) -> np.ndarray:
    data = path.read_bytes()
    if data.startswith(GZIP_MAGIC):  # browsers unpack these files and keep the name
        try:
            data = gzip.decompress(data)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file: {error}") from error
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in ELEMENT_TYPES or len(data) < 4 + 4 * data[3]:
        raise ValueError(f"{path} is not an idx file: its header is wrong")
    dtype, axes = np.dtype(ELEMENT_TYPES[data[2]]), data[3]
    if axes not in dimensions:
        raise ValueError(f"{path} must have {' or '.join(map(str, dimensions))} dimensions, but has {axes}")
    shape = np.frombuffer(data, ">u4", axes, offset=4).tolist()
    start = 4 + 4 * axes
    expected = math.prod(shape) * dtype.itemsize
    if len(data) - start != expected:
        raise ValueError(f"{path} should hold {expected} bytes for shape {shape}, but holds {len(data) - start}")
    return np.frombuffer(data, dtype, offset=start).reshape(shape).copy()
