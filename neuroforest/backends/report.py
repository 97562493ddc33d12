"""The text of `neuroforest info`."""

import platform

import torch

from neuroforest._version import __version__
from neuroforest.backends.choice import (
    AUTOMATIC,
    NO_DEVICE,
    PREFERRED,
    backend_for,
    package_of,
    requested_backend,
    why_unavailable,
)


def _explain(device: torch.device) -> list[str]:
    try:
        chosen = backend_for(device)
    except RuntimeError as error:
        return [f"  {error}"]
    if requested_backend() != AUTOMATIC:
        return [f"  back end: {chosen} (forced by use_backend or NEUROFOREST_BACKEND)"]
    lines = [f"  back end: {chosen} (the fastest that can run here)"]
    for name in PREFERRED[device.type]:
        if name == chosen:
            break
        lines.append(f"  not {name}: {why_unavailable(name, device)}")
    return lines


def describe() -> str:
    """Versions, what was compiled, and the back end that each device gets and why."""
    versions = f"neuroforest {__version__}, torch {torch.__version__}"
    lines = [f"{versions}, Python {platform.python_version()}"]
    for name in ("cpu", "cuda", "triton"):
        lines.append(f"{name} kernels: {package_of(name).summary()}")
    lines += [f"device cpu ({torch.get_num_threads()} threads)", *_explain(torch.device("cpu"))]
    for index in range(torch.cuda.device_count()):
        name = torch.cuda.get_device_name(index)
        major, minor = torch.cuda.get_device_capability(index)
        lines += [f"device cuda:{index} ({name}, sm_{major}{minor})", *_explain(torch.device("cuda", index))]
    if not torch.cuda.device_count():
        lines.append(NO_DEVICE)
    return "\n".join(lines)
