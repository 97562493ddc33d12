"""Compiles, with no GPU, the Triton kernels that real calls launch, and prints what each needs as JSON.

Usage: python -m tests.backends.triton.compile_forest ARCHITECTURE, with Triton's interpreter off. No kernel runs.
"""

import json
import sys
from dataclasses import replace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

import neuroforest
from neuroforest.backends import triton as backend
from neuroforest.backends.triton import fused, tiles
from tests.ops.forest.cases import Case

ARCHITECTURE = int(sys.argv[1])
HOPPER = ARCHITECTURE == 90

# The widest fused kernels that the card is given, then the other kernels, between them with every gate and dtype.
WIDEST = Case(trees=15, depth=6, outputs=tiles.MOST_OUTPUTS, weighted=True)
TRAINING = [
    *(replace(WIDEST, dtype=dtype, features=most << HOPPER) for dtype, most in fused.MOST_FEATURES.items()),
    replace(WIDEST, op="forest_from_logits", gate="hard_softsign"),
    replace(WIDEST, op="oblivious_forest", gate="entmoid15", depth=8),
    Case("leaf_reach", gate="smoothstep", dtype=torch.float16),
    *(
        [Case(gate="hard", per_tree=True, trees=20, bias=False), Case("oblivious_forest", dtype=torch.bfloat16)]
        if HOPPER
        else [Case("forest_from_logits", dtype=torch.float64), Case(depth=7, dtype=torch.bfloat16)]
    ),
]
INFERENCE = [Case(op, gate="hard", dtype=torch.bfloat16) for op in ("forest", "oblivious_forest")]


class NoDevice:
    def get_current_target(self):
        return GPUTarget("cuda", ARCHITECTURE, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def main():
    compiled, run = {}, JITFunction.run

    def compile_only(self, *args, grid, warmup, **options):
        kernel = run(self, *args, grid=grid, warmup=True, **options)
        compiled[kernel.hash] = {"name": kernel.name, "shared": kernel.metadata.shared, "ptx": kernel.asm["ptx"]}
        for argument in args:
            if isinstance(argument, torch.Tensor) and argument.dtype == torch.int64:
                argument.zero_()  # torch goes on to index with the paths' ends

    JITFunction.run = compile_only
    triton.runtime.driver.set_active(NoDevice())
    backend.why_unavailable = lambda device: None
    fused.is_hopper = lambda device: HOPPER

    def run_all(rows, more_trees):
        for case in TRAINING + INFERENCE:
            resized = replace(case, rows=rows, trees=case.trees + more_trees)
            if case in TRAINING:
                resized.results(resized.inputs())
            else:
                resized(resized.inputs())
        return len(compiled)

    with neuroforest.use_backend("triton"):
        counts = [run_all(rows, more_trees) for rows, more_trees in [(9, 0), (1, 0), (32, 1)]]
    print(json.dumps({"kernels": list(compiled.values()), "counts": counts}))


if __name__ == "__main__":
    main()
