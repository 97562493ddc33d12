"""A CUDA graph as a list of ops, replayed on the same tensors. Python values freeze as they do in a real one."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tests.pretend_gpu.placement import tensors_in


class Graph:
    def __init__(self):
        self.ops, self.overwritten = [], []

    def record(self, op, args, kwargs):
        """Later ops need this one's outputs, so it runs, and `undo` takes back what it wrote."""
        for position, argument in enumerate(op._schema.arguments):
            # Batch norm's schema does not admit to writing its running statistics.
            if (argument.alias_info and argument.alias_info.is_write) or argument.name.startswith("running_"):
                written = args[position] if position < len(args) else kwargs.get(argument.name)
                self.overwritten += [(tensor.data, tensor.clone()) for tensor in tensors_in(written)]
        result = op(*args, **kwargs)
        if not op.is_view and op.namespace != "profiler":
            self.ops.append((op, args, kwargs, [tensor.data for tensor in tensors_in(result)]))
        return result

    def undo(self):
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            for tensor, value in reversed(self.overwritten):
                tensor.copy_(value)

    def replay(self):
        with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
            for op, args, kwargs, outputs in self.ops:
                for output, value in zip(outputs, tensors_in(op(*args, **kwargs))):
                    output.copy_(value)


class Execution(TorchDispatchMode):
    """Gives random ops their GPU's generator, and records ops during a capture.

    Under any such mode the package's ops take their registered form, inside which tensors are plain CPU ones.
    """

    def __init__(self, host):
        super().__init__()
        self.host = host

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, thread = kwargs or {}, self.host.thread
        if torch.Tag.nondeterministic_seeded in op.tags and thread.running_on.type == "cuda":
            kwargs = {**kwargs, "generator": self.host.generator(thread.running_on)}
            if "generator" not in [argument.name for argument in op._schema.arguments]:
                op = getattr(op.overloadpacket, "low_generator" if op._overloadname == "low" else "generator")
        return thread.graph.record(op, args, kwargs) if thread.graph else op(*args, **kwargs)
