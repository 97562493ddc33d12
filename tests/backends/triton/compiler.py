"""Compiles the Triton kernels that some calls would launch, for a card that is not here.

That takes a process of its own, since the tests' process has chosen Triton's interpreter for good.
"""

import io
import os
import pickle
import re
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import torch

import neuroforest
from neuroforest.backends.checking import first_use

MULTIPROCESSORS = 132


@dataclass(frozen=True)
class Kernel:
    name: str
    variant: str  # all that Triton compiles it for
    shared_bytes: int = 0
    tensor_memory_columns: int = 0
    ptx: str = ""
    cubin: bytes = b""
    report: str = ""  # of ptxas
    ptxas: str = ""  # its path, or nothing for a kernel from the disk cache

    @property
    def spilled_bytes(self):
        return int(re.search(r"(\d+) bytes stack frame", self.report)[1])


def kernels_of(calls, architecture, variants_only=False, **environment):
    """For each of the calls, which must pickle and take no argument, the list of kernels that it launches."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "exchange")
        exchange.write_bytes(pickle.dumps((calls, architecture, variants_only)))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TRITON_")}
        program = f"from {__name__} import _serve; _serve({str(exchange)!r})"
        done = subprocess.run(
            [sys.executable, "-c", program],
            env={**inherited, "PYTHONPATH": os.pathsep.join(sys.path), "TRITON_CACHE_DIR": folder, **environment},
            cwd=folder,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return pickle.loads(exchange.read_bytes())


def _pretend_card(architecture):
    import triton
    from triton.backends.compiler import GPUTarget

    from neuroforest.backends import triton as backend
    from neuroforest.backends.triton import fused, launch

    target = GPUTarget("cuda", architecture, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0, get_current_stream=lambda _: 0)
    )
    backend.why_unavailable = lambda device: None
    fused.is_hopper = lambda device: architecture == 90
    launch.multiprocessors = lambda device: MULTIPROCESSORS


def _compile_instead_of_launching(record, variants_only):
    import triton

    run, compiled, assemblers = triton.JITFunction.run, {}, []

    def notice_ptxas(event, details):
        if event == "subprocess.Popen" and any(str(word).startswith("--gpu-name") for word in details[1]):
            assemblers.append(details[0])

    def skip_compiling(fn, key, **details):
        record(Kernel(fn.name, key))
        return True

    def compile_only(function, *arguments, warmup, **options):
        with redirect_stdout(io.StringIO()) as report:
            found = run(function, *arguments, warmup=True, **options)
        if found is not None:
            needs = found.metadata.shared, found.metadata.tmem_size or 0
            code = found.asm["ptx"], found.asm["cubin"], report.getvalue(), assemblers.pop() if assemblers else ""
            record(compiled.setdefault(found.hash, Kernel(found.name, found.hash, *needs, *code)))
        for argument in arguments:
            if isinstance(argument, torch.Tensor) and argument.dtype == torch.int64:
                argument.data.zero_()  # torch goes on to index with what the kernel would have written

    sys.addaudithook(notice_ptxas)
    triton.JITFunction.run = compile_only
    triton.knobs.nvidia.dump_ptxas_log = True
    if variants_only:
        triton.knobs.runtime.jit_cache_hook = skip_compiling


def _serve(exchange):
    calls, architecture, variants_only = pickle.loads(Path(exchange).read_bytes())
    launched = []
    os.environ[first_use.SWITCH] = "0"  # no kernel runs, so none would pass
    _pretend_card(architecture)
    _compile_instead_of_launching(lambda kernel: launched[-1].append(kernel), variants_only)
    with neuroforest.use_backend("triton"):
        for call in calls:
            launched.append([])
            call()
    Path(exchange).write_bytes(pickle.dumps(launched))
