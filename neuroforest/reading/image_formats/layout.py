"""The order of an image's axes."""

import numpy as np

CHANNEL_COUNTS = (1, 2, 3, 4)


def channels_first(images: np.ndarray) -> np.ndarray:
    """[N, C, H, W] from that, from [N, H, W, C] or from [N, H, W]."""
    if images.ndim == 3:
        return images[:, None]
    if images.shape[3] in CHANNEL_COUNTS and images.shape[1] > images.shape[3]:
        return np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    return images
