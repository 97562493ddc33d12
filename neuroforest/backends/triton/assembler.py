"""Which ptxas assembles our kernels.

Triton 3.6 and 3.7 assemble for Hopper with ptxas 12.8, which at some shapes builds a wgmma descriptor from registers
that it never wrote. The newer ptxas that they bundle for Blackwell does not. Triton's own switch is one per process,
so ours goes by an option that only our kernels carry, and that is part of their key in Triton's caches.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend, get_ptxas

HOPPER = 90
BLACKWELL = 100
FIRST_CLEAN_RELEASE = (12, 9)
BUNDLED_PTXAS = knobs.env_nvidia_tool("ptxas").default_path


def _release(ptxas: knobs.NvidiaTool) -> tuple[int, ...]:
    return tuple(map(int, ptxas.version.split(".")))


def _needs_replacing() -> bool:
    """Whether Hopper's ptxas is faulty, and Triton's choice rather than the user's."""
    ptxas = get_ptxas(HOPPER)
    return _release(ptxas) < FIRST_CLEAN_RELEASE and ptxas.path == BUNDLED_PTXAS


def why_cannot_assemble(architecture: int, driver: int) -> str | None:
    """`driver` is the newest major version of CUDA whose machine code the driver loads."""
    replaced = architecture == HOPPER and _needs_replacing()
    ptxas = get_ptxas(BLACKWELL if replaced else architecture)
    if replaced and _release(ptxas) < FIRST_CLEAN_RELEASE:
        return f"ptxas {ptxas.version} miscompiles its kernels for Hopper: set TRITON_PTXAS_PATH to 12.9 or later"
    if _release(ptxas)[0] > driver:
        return f"its kernels are assembled by ptxas {ptxas.version}, which needs a driver newer than CUDA {driver}"
    return None


@cache
def clean_assembly() -> dict[str, str]:
    """The launch options that keep a kernel from the faulty ptxas."""
    if not _needs_replacing():
        return {}
    mark = f"cuda, with ptxas {get_ptxas(BLACKWELL).version} on Hopper"
    make_cubin: Callable[..., bytes] = CUDABackend.make_cubin

    def make_clean_cubin(backend: CUDABackend, ptx: str, metadata: Any, options: Any, architecture: int) -> bytes:
        if options.backend_name == mark and architecture == HOPPER:
            # The back end's target picks the ptxas, and `architecture` what it assembles for.
            backend = CUDABackend(GPUTarget("cuda", BLACKWELL, backend.target.warp_size))
        return make_cubin(backend, ptx, metadata, options, architecture)

    CUDABackend.make_cubin = make_clean_cubin
    return {"backend_name": mark}  # a label, which Triton's compiler does not read
