import pytest
import torch

import neuroforest


@pytest.fixture(autouse=True)
def cpu_backend():
    threads = torch.get_num_threads()
    with neuroforest.use_backend("cpu"):
        yield
    torch.set_num_threads(threads)
