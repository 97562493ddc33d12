"""nvcc's own report on every kernel, for each kind of tensor-core code."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

CSRC = Path(__file__).parents[3] / "csrc"
NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
# A few words cost nothing; a kernel that keeps an array in local memory is far beyond this.
SPILL_BYTES = 128
# The two kinds of Blackwell get the same PTX, which takes longer to make than their machine code.
BLACKWELL = "arch=compute_100,code=[sm_100,sm_120]"
TARGETS = {name: f"arch=compute_{name},code=sm_{name}" for name in ("75", "80", "90a")} | {"blackwell": BLACKWELL}
# The sweeps take longest to compile, and fp16's keep the same registers as bf16's.
BUILDS = [
    (source, architecture)
    for source in sorted(path.name for path in CSRC.glob("cuda/*.cu"))
    for architecture in TARGETS
    if (source, architecture) != ("fused_sweep_fp16.cu", "blackwell")
]


def report_of_the_install(source, architecture):
    """NEUROFOREST_INSTALL_LOG may name the output of `CUDAFLAGS=-Xptxas=-v pip install -v .`, to spare a compile."""
    path = os.environ.get("NEUROFOREST_INSTALL_LOG")
    for step in re.split(r"\[\d+/\d+\] ", Path(path).read_text()) if path else ():
        if step.partition("\n")[0].endswith(f"/{source}.o") and f" for 'sm_{architecture}'" in step:
            return step
    return None


def report_of_a_compile(source, architecture, folder):
    command = [NVCC, "-std=c++17", "-O3", f"-I{CSRC}", f"-gencode={TARGETS[architecture]}", "-Xptxas=-v", "-fatbin"]
    done = subprocess.run([*command, "-o", folder / "kernels", CSRC / "cuda" / source], capture_output=True, text=True)
    if architecture == "blackwell" and "Unsupported gpu architecture" in done.stderr:
        pytest.skip("nvcc is older than 12.8")
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.compiles
@pytest.mark.skipif(NVCC is None, reason="no nvcc")
@pytest.mark.parametrize("source, architecture", BUILDS)
def test_no_spills_and_no_serialised_wgmma(source, architecture, tmp_path):
    report = report_of_the_install(source, architecture) or report_of_a_compile(source, architecture, tmp_path)
    assert "serialized" not in report, report
    assert max(map(int, re.findall(r"(\d+) bytes stack frame", report)), default=0) <= SPILL_BYTES, report
