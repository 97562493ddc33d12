"""The forest ops on the Triton kernels."""

from neuroforest.backends.gpu.protocol import PathBackward
from neuroforest.backends.triton import fused, mix, oblivious, one_path, reach, tiles


class TritonKernels:
    MIX_OUTPUTS = tiles.MOST_OUTPUTS
    OBLIVIOUS_OUTPUTS = tiles.MOST_OUTPUTS
    STORES_CHAINS = True
    path_backward: PathBackward | None = None

    fused_fits = staticmethod(fused.fused_fits)
    fused_forward = staticmethod(fused.fused_forward)
    fused_backward = staticmethod(fused.fused_backward)
    reach_forward = staticmethod(reach.reach_forward)
    reach_backward = staticmethod(reach.reach_backward)
    mix_forward = staticmethod(mix.mix_forward)
    mix_backward = staticmethod(mix.mix_backward)
    oblivious_forward = staticmethod(oblivious.oblivious_forward)
    oblivious_backward = staticmethod(oblivious.oblivious_backward)
    follow_splits = staticmethod(one_path.follow_splits)
    follow_logits = staticmethod(one_path.follow_logits)
    retrace = staticmethod(one_path.retrace)
