import pytest
import torch

import neuroforest
from neuroforest.backends.cpu import runtime
from tests import targets


@pytest.fixture(autouse=True)
def cpu_backend():
    threads = torch.get_num_threads()
    with neuroforest.use_backend("cpu"):
        yield
    torch.set_num_threads(threads)


@pytest.fixture(params=runtime.INSTRUCTION_SETS)
def each_build(request):
    if request.param not in runtime.SUPPORTED:
        pytest.skip(f"this processor lacks {request.param}")
    with runtime.use_instruction_set(request.param):
        yield


@pytest.fixture
def poisoned_memory():
    with targets.poisoned_memory():
        yield
