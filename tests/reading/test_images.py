import gzip
import pickle
import struct

import numpy as np
import pytest

from neuroforest.reading.images import read_images
from tests.reading.image_files import idx_bytes, random_images, write_cifar, write_idx


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_folder_gives_images_labels_and_the_test_set(tmp_path, suffix):
    train, test = random_images(7, (5, 4)), random_images(3, (5, 4))
    write_idx(tmp_path, "train", *train, suffix)
    write_idx(tmp_path, "t10k", *test, suffix)
    data = read_images(tmp_path)
    for part, (images, labels) in ((data, train), (data.test, test)):
        assert part.inputs.dtype == np.uint8 and part.inputs.flags.writeable
        np.testing.assert_array_equal(part.inputs, images[:, None])
        np.testing.assert_array_equal(part.targets, labels)


def test_idx_files_as_downloads_leave_them(tmp_path):
    images, labels = random_images(4, (3, 3))
    inner = tmp_path / "raw"
    inner.mkdir()
    (inner / "train-images.idx3-ubyte").write_bytes(idx_bytes(images))
    (inner / "train-labels-idx1-ubyte.gz").write_bytes(idx_bytes(labels))  # unpacked, with its old name
    (inner / "._train-images.idx3-ubyte").write_bytes(b"macOS metadata")
    data = read_images(tmp_path)
    np.testing.assert_array_equal(data.inputs[:, 0], images)
    np.testing.assert_array_equal(data.targets, labels)
    assert data.test is None


def test_idx_floats_are_big_endian(tmp_path):
    images = np.linspace(0, 1, 8, dtype=np.float32).reshape(2, 2, 2)
    write_idx(tmp_path, "train", *random_images(2, (2, 2)))
    (tmp_path / "train-images-idx3-ubyte").write_bytes(
        struct.pack(">4B3I", 0, 0, 0x0D, 3, 2, 2, 2) + images.astype(">f4").tobytes()
    )
    np.testing.assert_array_equal(read_images(tmp_path).inputs[:, 0], images)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "should hold 36 bytes"),
        (lambda data: b"<html>Not found</html>", "not an idx file"),
        (lambda data: b"", "not an idx file"),
        (lambda data: gzip.compress(data)[:-9], "damaged gzip"),
        (lambda data: idx_bytes(np.zeros((5, 3, 3), np.uint8)), "5 inputs but 4 labels"),
        (lambda data: idx_bytes(np.zeros(4, np.uint8)), "must have 3 or 4 dimensions"),
    ],
)
def test_damaged_idx_files_are_named(tmp_path, damage, message):
    write_idx(tmp_path, "train", *random_images(4, (3, 3)))
    path = tmp_path / "train-images-idx3-ubyte"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        read_images(tmp_path)


def test_idx_labels_are_needed_only_for_training(tmp_path):
    write_idx(tmp_path, "t10k", *random_images(4, (3, 3)))
    (tmp_path / "t10k-labels-idx1-ubyte").unlink()
    assert len(read_images(tmp_path, labelled=False)) == 4
    with pytest.raises(ValueError, match="no labels file"):
        read_images(tmp_path)


@pytest.mark.parametrize("classes", [10, 100])
@pytest.mark.parametrize("binary", [False, True])
def test_cifar_versions(tmp_path, classes, binary):
    train, test, names = write_cifar(tmp_path / "cifar", classes, binary, rows=10)
    data = read_images(tmp_path)
    for part, (images, labels) in ((data, train), (data.test, test)):
        np.testing.assert_array_equal(part.inputs, images)
        assert part.targets.tolist() == [names[label] for label in labels]


def test_cifar_pickle_as_python_2_wrote_it(tmp_path):
    pixels = bytes(range(256)) * 12
    (tmp_path / "data_batch_1").write_bytes(
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89T\x00\x0c\x00\x00" + pixels + b"tbU\x06labels]K\x07au."
    )
    data = read_images(tmp_path)
    assert data.inputs.tobytes() == pixels and data.targets.tolist() == [7]


def test_cifar_pickles_may_hold_only_arrays(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": print}))
    with pytest.raises(ValueError, match=r"builtins\.print"):
        read_images(tmp_path)


@pytest.mark.parametrize(("data", "message"), [(bytes(3000), "whole records"), (b"\x0a" * 3073, "label outside")])
def test_damaged_cifar_files_are_named(tmp_path, data, message):
    (tmp_path / "data_batch_1.bin").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        read_images(tmp_path)


@pytest.mark.parametrize(
    ("shape", "dtype", "expected", "expected_dtype"),
    [
        ((6, 8, 7), np.uint8, (6, 1, 8, 7), np.uint8),
        ((6, 8, 8), np.float64, (6, 1, 8, 8), np.float32),
        ((6, 8, 8), np.int64, (6, 1, 8, 8), np.uint8),
        ((6, 8, 7, 3), np.uint8, (6, 3, 8, 7), np.uint8),
        ((6, 3, 8, 7), np.float32, (6, 3, 8, 7), np.float32),
        ((6, 2, 50), np.float64, (6, 2, 50), np.float32),
        ((6, 5), np.float64, (6, 5), np.float64),
    ],
)
def test_npz_layouts(tmp_path, shape, dtype, expected, expected_dtype):
    x = np.random.default_rng(0).integers(256, size=shape).astype(dtype)
    np.savez(tmp_path / "data.npz", X=x, y=np.arange(6))
    inputs = read_images(tmp_path / "data.npz").inputs
    assert (inputs.shape, inputs.dtype) == (expected, expected_dtype)
    np.testing.assert_array_equal(inputs, np.moveaxis(x, -1, 1) if shape[-1] == 3 else x.reshape(expected))


def test_npz_with_a_test_set(tmp_path):
    (x, y), (x_test, y_test) = random_images(5, (4, 4)), random_images(2, (4, 4))
    np.savez_compressed(tmp_path / "data.npz", x_train=x, y_train=y[:, None], x_test=x_test, y_test=y_test[:, None])
    data = read_images(tmp_path / "data.npz")
    assert (data.targets.tolist(), data.test.targets.tolist()) == (y.tolist(), y_test.tolist())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": np.zeros((2, 3, 3))}, "must hold x and y"),
        ({"x": np.zeros((2, 3, 3))}, "no labels"),
        ({"x": np.zeros((2, 3, 3)), "y": np.eye(2)}, "one label per row"),
        ({"x": np.full((2, 3, 3), np.nan), "y": np.zeros(2)}, "NaN"),
        ({"x": np.zeros((0, 3, 3)), "y": np.zeros(0)}, "no data"),
        ({"x": np.zeros((2, 3, 3)), "y": np.array([{}, {}])}, "cannot be read"),
        ({"x": np.zeros((1, 3, 3)), "y": [0], "x_test": np.zeros((1, 4, 4)), "y_test": [0]}, "test inputs of shape"),
    ],
)
def test_bad_npz_files_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        read_images(tmp_path / "data.npz")


def test_a_folder_of_something_else_is_refused(tmp_path):
    (tmp_path / "train").mkdir()
    with pytest.raises(ValueError, match="neither idx files"):
        read_images(tmp_path)
