"""The back end is chosen automatically, explained, and never switched in silence."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch

from neuroforest import ops, use_backend
from neuroforest.backends import backend_for, choice, describe
from neuroforest.backends.cuda import runtime
from neuroforest.backends.interface import NOT_BUILT


@pytest.fixture(autouse=True)
def nothing_forced(monkeypatch):
    monkeypatch.delenv("NEUROFOREST_BACKEND", raising=False)
    yield
    choice.resolve.cache_clear()


def test_the_automatic_choice():
    assert backend_for("cpu") == "cpu"
    assert backend_for("mps") == "reference"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("missing, chosen", [([], "cuda"), (["cuda"], "triton"), (["cuda", "triton"], "reference")])
def test_a_gpu_falls_back_in_order(missing, chosen):
    choice.resolve.cache_clear()
    with patch.object(choice, "why_unavailable", lambda name, device: NOT_BUILT if name in missing else None):
        assert backend_for("cuda:0") == chosen


REFUSING = SimpleNamespace(try_device=lambda stream: "no kernel image", architectures="sm_75")


@pytest.mark.parametrize("module", [{"native": None, "LOAD_ERROR": "no kernel image"}, {"native": REFUSING}])
def test_cuda_kernels_that_were_built_and_cannot_run_warn_once(module):
    choice.resolve.cache_clear()
    with (
        patch.dict(choice.PREFERRED, cpu=("cuda", "cpu")),
        patch.multiple(runtime, DEVICE_TYPE="cpu", stream=lambda tensor: (0, 0), **module),
        pytest.warns(RuntimeWarning, match="cuda kernels cannot run on cpu, so the cpu .*no kernel image") as seen,
    ):
        assert [backend_for("cpu"), backend_for("cpu")] == ["cpu", "cpu"]
    assert len(seen) == 1


def test_a_cuda_module_that_cannot_load_is_named(tmp_path):
    (tmp_path / "_neuroforest_cuda.so").write_text("cut short")
    program = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import neuroforest.cli as c; c.main(['info'])"
    info = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "cuda kernels: none, its native module did not load" in info


def test_a_forced_back_end_that_cannot_run_is_an_error(monkeypatch):
    with use_backend("cuda"), pytest.raises(RuntimeError, match=r"cuda back end .* cpu: it needs CUDA tensors"):
        ops.leaf_reach(torch.ones(1, 1, 1))
    monkeypatch.setenv("NEUROFOREST_BACKEND", "cuda")
    with pytest.raises(RuntimeError, match="cuda back end was requested"):
        ops.leaf_reach(torch.ones(1, 1, 1))
    assert "cuda back end was requested" in describe()


def test_an_unknown_name_is_an_error(monkeypatch):
    with pytest.raises(ValueError, match="one of cuda, triton, cpu, reference"), use_backend("gpu"):
        pass
    monkeypatch.setenv("NEUROFOREST_BACKEND", "gpu")
    with pytest.raises(ValueError, match="NEUROFOREST_BACKEND must be one of"):
        backend_for("cpu")


def test_forcing_nests_and_stays_in_its_thread():
    with use_backend("reference"), ThreadPoolExecutor(1) as pool:
        with use_backend("cpu"):
            assert backend_for("cpu") == "cpu"
        assert backend_for("cpu") == "reference"
        assert pool.submit(backend_for, "cpu").result() == "cpu"
    assert backend_for("cpu") == "cpu"


def test_compiled_code_notices_a_forced_back_end():
    torch.compiler.reset()
    compiled = torch.compile(ops.leaf_reach, fullgraph=True, backend="eager")
    compiled(torch.ones(1, 1, 1))
    with use_backend("cuda"), pytest.raises(RuntimeError, match="cuda back end was requested"):
        compiled(torch.ones(1, 1, 1))


def test_the_description_explains_the_choice():
    assert "back end: cpu (the fastest" in describe()
    with use_backend("reference"):
        assert "back end: reference (forced" in describe()


def test_importing_and_calling_needs_only_torch_and_numpy():
    program = (
        "import sys, torch; before = set(sys.modules); import neuroforest;"
        "neuroforest.nn.NeuralForest(3, 2)(torch.ones(4, 3)).sum().backward();"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert not {"sklearn", "pandas", "pyarrow", "matplotlib", "safetensors", "tqdm", "triton"} & set(imported.split())
