"""Every op on the Triton kernels."""

from neuroforest.backends.gpu.backend import gpu_backend
from neuroforest.backends.triton.axis import TritonAxisKernels
from neuroforest.backends.triton.entmax import ENTMAX
from neuroforest.backends.triton.forest import TritonKernels
from neuroforest.backends.triton.grouped import PRODUCTS
from neuroforest.backends.triton.routing import MOVER

BACKEND = gpu_backend(TritonKernels(), TritonAxisKernels(), MOVER, PRODUCTS, ENTMAX, native=lambda: None)
