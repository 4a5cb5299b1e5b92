"""The T1 chain's networks on a GPU."""

import numpy as np
import pytest
import torch
from heads import dice, head, not_a_head
from training_helpers import needs_gpu

from ad_ray.preprocessing.t1.chain import prepare_t1
from ad_ray.preprocessing.t1.frame import axial_slices

pytestmark = needs_gpu


def test_a_gpu_prepares_a_head_as_a_cpu_does():
    scan = head(tilt=(15, 0, 10), shading=0.3)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    on_gpu, on_cpu = prepare_t1(scan, "cuda"), prepare_t1(scan, "cpu")
    assert 2**25 < torch.cuda.max_memory_allocated() - before < 2**31
    assert on_gpu.refusal == "" and dice(on_gpu.mask, on_cpu.mask) > 0.999
    assert on_gpu.to_template == pytest.approx(on_cpu.to_template, abs=0.05)
    assert np.abs(axial_slices(on_gpu).astype(int) - axial_slices(on_cpu)).mean() < 0.2


def test_a_gpu_refuses_what_is_not_a_brain():
    assert "does not look like" in prepare_t1(not_a_head(), "cuda").refusal
