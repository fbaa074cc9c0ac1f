import subprocess
import sys
from copy import deepcopy

import pytest
import torch

from pyod_context.model.torch.layers import Stack
from pyod_context.model.torch.loop import AdamW


@pytest.mark.parametrize("decay", [0.0, 0.5])
def test_it_steps_as_torchs_own_does(decay):
    generator = torch.Generator().manual_seed(0)
    ours = Stack([3, 5, 2], bias=True, generator=generator).double()
    theirs, rows = deepcopy(ours), torch.randn(20, 3, generator=generator).double()
    optimizer, reference = AdamW(ours, decay), torch.optim.AdamW(theirs.parameters())
    for rate in (0.1, 0.03, 0.2, 0.01):
        optimizer.step((ours(rows) - 1).square().mean(), rate)
        reference.param_groups[0].update(lr=rate, weight_decay=decay)
        reference.zero_grad()
        (theirs(rows) - 1).square().mean().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-9, atol=1e-9)


def test_a_fit_leaves_torchs_compiler_unimported():
    code = """
import sys, numpy, pyod_context
pyod_context.CWAE(epoch_num=1).fit(numpy.random.default_rng(0).normal(size=(50, 3)))
assert "torch" in sys.modules and "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
