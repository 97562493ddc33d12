"""The debug log names the back end, tier and launch settings of a call."""

import logging
import os
import re
import subprocess
import sys

from tests.ops.forest.cases import Case
from tests.targets import target_fixture

kernels = target_fixture("cpu", "cuda", "triton", "emulator", "interpreter")

LINES = {
    "cpu": r"cpu back end; across rows; \d+ x \d+ tasks of \d+ rows",
    "cuda": r"cuda back end; fused; .*\d+ x \d+ blocks of \d+ threads and \d+ KB",
    "triton": r"triton back end; fused; fused_\w+ on \d+ x \d+ programs, .*num_warps=4",
}


def test_each_direction_logs_one_line(kernels, caplog):
    case = Case(rows=40)
    inputs = case.inputs(kernels.device)
    case.results(inputs)
    assert not caplog.records
    with caplog.at_level(logging.DEBUG, "neuroforest"):
        case.results(inputs)
    for direction, line in zip(("forward", "backward"), caplog.messages, strict=True):
        assert re.match(rf"forest {direction}, torch.float32 on .*rows=40.*{LINES[kernels.backend]}", line), line


def test_the_environment_turns_it_on():
    program = "import torch, neuroforest; neuroforest.ops.leaf_reach(torch.ones(1, 1, 1))"
    environment = os.environ | {"NEUROFOREST_DEBUG": "1"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    assert "leaf_reach forward" in done.stderr
