"""Every op on the CUDA kernels."""

from neuroforest.backends.cuda import runtime
from neuroforest.backends.cuda.axis import CudaAxisKernels
from neuroforest.backends.cuda.entmax import ENTMAX
from neuroforest.backends.cuda.forest import CudaKernels
from neuroforest.backends.cuda.grouped import PRODUCTS
from neuroforest.backends.cuda.routing import MOVER
from neuroforest.backends.gpu.backend import gpu_backend

BACKEND = gpu_backend(CudaKernels(), CudaAxisKernels(), MOVER, PRODUCTS, ENTMAX, native=lambda: runtime.native)
