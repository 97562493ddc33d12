"""Writes small files in the published image formats."""

import gzip
import pickle
import struct

import numpy as np


def random_images(rows, shape, classes=10):
    random = np.random.default_rng(rows)
    return random.integers(256, size=(rows, *shape), dtype=np.uint8), random.integers(
        classes, size=rows, dtype=np.uint8
    )


def idx_bytes(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 0x08, array.ndim, *array.shape) + array.tobytes()


def write_idx(folder, name, images, labels, suffix=""):
    pack = gzip.compress if suffix else bytes
    (folder / f"{name}-images-idx3-ubyte{suffix}").write_bytes(pack(idx_bytes(images)))
    (folder / f"{name}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx_bytes(labels)))


def write_cifar(folder, classes, binary, rows):
    """Returns the training set, the test set and the class names. `rows` is a multiple of 5."""
    folder.mkdir()
    train, test = random_images(rows, (3, 32, 32), classes), random_images(4, (3, 32, 32), classes)
    names = [f"class_{label}" for label in range(classes)]
    if classes == 10:
        batches = zip(np.split(train[0], 5), np.split(train[1], 5))
        files = {f"data_batch_{number}": batch for number, batch in enumerate(batches, 1)} | {"test_batch": test}
    else:
        files = {"train": train, "test": test}
    prefix = "" if classes == 10 else "fine_"

    for name, (images, labels) in files.items():
        pixels = images.reshape(len(images), -1)
        coarse = {} if classes == 10 else {"coarse_labels": labels // 5}
        if binary:
            np.column_stack([*coarse.values(), labels, pixels]).tofile(folder / f"{name}.bin")
        else:
            (folder / name).write_bytes(pickle.dumps({"data": pixels, f"{prefix}labels": labels.tolist(), **coarse}, 2))
    if binary:
        (folder / ("batches.meta.txt" if classes == 10 else "fine_label_names.txt")).write_text(
            "\n".join(names) + "\n\n"
        )
    else:
        (folder / ("batches.meta" if classes == 10 else "meta")).write_bytes(
            pickle.dumps({f"{prefix}label_names": names})
        )
    return train, test, names
