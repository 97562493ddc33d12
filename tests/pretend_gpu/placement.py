"""CPU tensors that say they are on a GPU, and obey its rules about mixing devices and waiting."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal"}
WAITING |= {"nonzero", "unique", "bincount", "masked_select"}  # their results' shapes depend on the values
REPLACING = {"__set__", "_has_compatible_shallow_copy_type"}  # how Module.to swaps a parameter's data
INDEXING = {"__getitem__", "__setitem__"}


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def device_of(tensor):
    return getattr(tensor.untyped_storage(), "pretend_device", CPU)


def place(tree, device):
    """The storage carries the device, so views and parameters follow."""
    for tensor in tensors_in(tree) if device != CPU else []:
        tensor.untyped_storage().pretend_device = device
    return tree


class Placement(TorchFunctionMode):
    def __init__(self, host):
        super().__init__()
        self.host = host

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "_parse_to" or name in REPLACING:
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *args, **kwargs)
        given = tensors_in((args, kwargs))
        device = next((found for found in map(device_of, given) if found != CPU), CPU)
        if name == "__get__":
            answers = {"device": device, "is_cuda": device != CPU, "is_cpu": device == CPU}
            if function.__self__.__name__ in answers:
                return answers[function.__self__.__name__]
        if kwargs.get("device") is not None:
            device, kwargs["device"] = self.host.indexed(kwargs["device"]), CPU
            if device != CPU and name in ("tensor", "as_tensor"):
                self.host.wait("a copy to the device")
        elif device != CPU:
            self._check(name, given, device)
        if device != CPU and kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        self.host.thread.running_on = device
        result = function(*args, **kwargs)
        return result if name == "copy_" else place(result, device)

    def _check(self, name, given, device):
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {device} device type tensor to numpy")
        if any(device_of(tensor) != device and (tensor.dim() or device_of(tensor) != CPU) for tensor in given):
            if not (name == "copy_" or (name in INDEXING and device_of(given[0]) == device)):
                raise RuntimeError(f"{name}: Expected all tensors to be on the same device")
            self.host.wait("a copy between devices")
        if name in WAITING or (name == "__getitem__" and any(index.dtype == torch.bool for index in given[1:])):
            self.host.wait(name)

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        source = device_of(tensor)
        if name != "to":
            device, dtype = args[0] if args else name, None
        elif args and isinstance(args[0], torch.Tensor):
            device, dtype = device_of(args[0]), args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        device = source if device is None else self.host.indexed(device)
        if device != source:
            self.host.wait("a copy between devices")
        layout = kwargs.get("memory_format", torch.preserve_format)
        return place(tensor.to(dtype or tensor.dtype, copy=copy or device != source, memory_format=layout), device)
