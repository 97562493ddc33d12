"""nvcc's own report on every kernel, for each kind of tensor-core code."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

CSRC = Path(__file__).parents[3] / "csrc"
NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
# A few words cost nothing; a kernel that keeps an array in local memory is far beyond this.
SPILL_BYTES = 128
BLACKWELL = ["100", "120"]
# The sweeps take longest to compile, and fp16's keep the same registers as bf16's.
BUILDS = [
    (source, architecture)
    for source in sorted(path.name for path in CSRC.glob("cuda/*.cu"))
    for architecture in ["75", "80", "90a", *BLACKWELL]
    if not (source == "fused_sweep_fp16.cu" and architecture in BLACKWELL)
]


@pytest.mark.compiles
@pytest.mark.skipif(NVCC is None, reason="no nvcc")
@pytest.mark.parametrize("source, architecture", BUILDS)
def test_no_spills_and_no_serialised_wgmma(source, architecture, tmp_path):
    target = f"-gencode=arch=compute_{architecture},code=sm_{architecture}"
    command = [NVCC, "-std=c++17", "-O3", f"-I{CSRC}", target, "-Xptxas=-v", "-cubin", "-o", tmp_path / "kernels.cubin"]
    done = subprocess.run([*command, CSRC / "cuda" / source], capture_output=True, text=True)
    if architecture in BLACKWELL and "Unsupported gpu architecture" in done.stderr:
        pytest.skip("nvcc is older than 12.8")
    assert done.returncode == 0, done.stderr
    assert "serialized" not in done.stderr, done.stderr
    assert max(map(int, re.findall(r"(\d+) bytes stack frame", done.stderr)), default=0) <= SPILL_BYTES, done.stderr
