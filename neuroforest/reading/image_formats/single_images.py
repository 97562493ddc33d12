"""Image files, such as PNG and JPEG: finding them, and bringing them to one shape with Pillow."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")  # of the others, EPS would start Ghostscript
BYTE_PER_UNIT = {"I": 255 / 65535, "F": 255.0}  # deep modes: 16-bit samples, and floats from 0 to 1
TURNED_ON_ITS_SIDE = (5, 6, 7, 8)  # EXIF orientations


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def entries(folder: Path) -> list[Path]:
    """What a file manager shows of `folder`, in order of name."""
    hidden = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".") and name not in hidden]


def files_below(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, but not round in a circle."""
    above = (*above, folder.resolve())
    for path in entries(folder):
        if not path.is_dir():
            yield path
        elif path.resolve() not in above:
            yield from files_below(path, above)


def common_shape(paths: Sequence[Path], longest_side: int) -> tuple[int, int, int]:
    """Channels, height and width: grey if all the images are, and their median size, shrunk to `longest_side`."""
    sizes, grey = [], True
    for path in paths:
        with _opened(path) as image:
            turned = image.getexif().get(ExifTags.Base.Orientation) in TURNED_ON_ITS_SIDE
            turned = turned and image.format != "TIFF"  # Pillow gives a TIFF's size as it is shown
            sizes.append(image.size if turned else image.size[::-1])
            grey = grey and image.getbands()[0] in ("1", "L", "I", "F") and image.mode != "LAB"
    size = np.median(sizes, axis=0)
    height, width = (size * min(1, longest_side / size.max())).round().clip(min=1).astype(int).tolist()
    return 1 if grey else 3, height, width


def load(paths: Sequence[Path], shape: Sequence[int]) -> np.ndarray:
    """[N, *shape] from 0 to 255: bytes, or floats if an image is deeper than that."""
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise ValueError(f"{paths[0]} is a grey or colour image, and the model takes rows of shape {list(shape)}")
    images = np.empty((len(paths), *shape), np.uint8)
    for index, path in enumerate(paths):
        with _opened(path) as image:
            pixels = _pixels(image, *shape)
        if pixels.dtype != np.uint8:
            images = images.astype(np.float32, copy=False)
        images[index] = pixels
    return images


def _pixels(image: Image.Image, channels: int, height: int, width: int) -> np.ndarray:
    """[channels or 1, height, width] of the image as a viewer shows it: upright, and on white."""
    image.draft(None, (2 * max(height, width),) * 2)  # a large JPEG is decoded at a fraction of its size
    image = ImageOps.exif_transpose(image)
    if factor := BYTE_PER_UNIT.get(image.getbands()[0]):
        image = Image.fromarray(np.asarray(image, np.float32) * np.float32(factor))
    else:
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB")
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    if not np.isfinite(pixels).all():
        raise ValueError("it holds NaN or infinity")
    return np.atleast_3d(pixels).transpose(2, 0, 1)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    Image.init()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of odd metadata, and of large images
            with Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN]) as image:
                yield image
    except Image.UnidentifiedImageError:
        raise ValueError(f"{path} is damaged or is no image; repair or remove it") from None
    except Exception as error:  # Pillow's decoders raise errors of many types on a damaged file
        raise ValueError(f"cannot read the image {path}: {getattr(error, 'strerror', None) or error}") from error
