"""No GPU test escapes `pytest -m gpu`, and none skips on a broken build."""

from unittest.mock import patch

import pytest
import torch

from neuroforest import ops
from neuroforest.backends import backend_for
from tests import targets
from tests.targets import TARGETS, target_names


def outcome_of_entering(name):
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised, TARGETS[name].active():
        pass
    return raised


def test_a_target_runs_its_own_back_end(target):
    assert backend_for(target.device) == target.backend
    reach = ops.leaf_reach(torch.zeros(1, 1, 3, device=target.device))
    torch.testing.assert_close(reach.cpu(), torch.full((1, 1, 4), 0.25))


def test_exactly_the_targets_on_a_gpu_have_its_marker():
    markers = {param.values[0]: {mark.name for mark in param.marks} for param in target_names(*TARGETS)}
    assert {name for name in markers if "gpu" in markers[name]} == {"cuda", "triton"}
    assert all(name in markers[name] for name in markers)


@pytest.mark.parametrize("name", ["cuda", "triton"])
def test_reaching_a_gpu_without_the_marker_fails(name):
    raised = outcome_of_entering(name)
    assert raised.type is pytest.fail.Exception and raised.match("-m gpu")


@pytest.mark.parametrize("built, outcome", [(True, pytest.fail), (False, pytest.skip)])
def test_a_cuda_module_that_was_built_must_run(built, outcome):
    with patch.multiple(
        targets,
        running_markers={"gpu"},
        why_unavailable=lambda backend, device: "no kernel image",
        find_spec=lambda name: object() if built else None,
    ):
        raised = outcome_of_entering("cuda")
    assert raised.type is outcome.Exception and raised.match("no kernel image")
