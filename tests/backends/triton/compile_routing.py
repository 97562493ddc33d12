"""Compiles the Triton routing kernels for one architecture, with no GPU.

Prints each kernel's name, its bytes of shared memory, and whether it has a device-side assertion.
"""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from neuroforest.backends.triton import grouped, routing


def compile_instead_of_launching(architecture):
    target = GPUTarget("cuda", architecture, 32)
    driver = SimpleNamespace(
        get_current_target=lambda: target, get_current_device=lambda: 0, get_current_stream=lambda device: 0
    )
    triton.runtime.driver.set_active(driver)
    run = triton.JITFunction.run

    def compile_only(kernel, *arguments, warmup, **options):
        compiled = run(kernel, *arguments, warmup=True, **options)
        print(compiled.name, compiled.metadata.shared, "assertfail" in compiled.asm["ptx"])

    triton.JITFunction.run = compile_only


def main():
    compile_instead_of_launching(int(sys.argv[1]))
    routing.partition_forward(torch.zeros(100, dtype=torch.int64), 5, None)
    x, links = torch.zeros(2, 3, 32, dtype=torch.bfloat16), torch.zeros(2, 4, dtype=torch.int64)
    out = routing.allocate_batch_forward(x, links, None)
    routing.allocate_batch_backward(out, x, links, None, None)
    for dtype, inputs, outputs in [(torch.float32, 784, 300), (torch.bfloat16, 784, 304), (torch.float64, 30, 1)]:
        tensors = [torch.zeros(shape, dtype=dtype) for shape in [(600, inputs), (2, outputs, inputs), (2, outputs)]]
        arguments = (*tensors, torch.tensor([0, 0, 600]), None)
        out = grouped.grouped_linear_forward(*arguments, None)
        grouped.grouped_linear_backward(out, *arguments, (True, True, True), ())


if __name__ == "__main__":
    main()
