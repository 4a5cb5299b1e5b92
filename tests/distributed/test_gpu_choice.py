"""Decisions about a GPU, from what CUDA would report of one. None is needed."""

import pytest
import torch

from ad_ray.distributed.capacity import Cluster, Node, WorkerResources
from ad_ray.distributed.reservation import reserve_workers
from ad_ray.errors import UserError
from ad_ray.training.device_dataset import _fits_gpu

MACHINE = Cluster(embedded=True, nodes=(Node(cpus=4, gpus=1),))


@pytest.fixture
def install(monkeypatch):
    def install(name, capability):
        for function, answer in {
            "get_arch_list": ["sm_75", "sm_80", "sm_90", "sm_100", "compute_120"],
            "device_count": 1,
            "get_device_capability": capability,
            "get_device_name": name,
        }.items():
            monkeypatch.setattr(torch.cuda, function, lambda *_, answer=answer: answer)
        monkeypatch.setattr(Cluster, "current", lambda embedded: MACHINE)

    return install


@pytest.mark.parametrize(("name", "capability"), [("V100", (7, 0)), ("P100", (6, 0))])
def test_a_gpu_that_pytorch_has_no_kernels_for_is_left_alone(name, capability, install):
    install(name, capability)
    said = []
    assert reserve_workers(MACHINE, None, None, [], said.append) == WorkerResources(1, 4, 0)
    assert name in said[0] and "install" in said[0] and "Going on with the CPU" in said[0]
    with pytest.raises(UserError, match=f"no kernels for the {name}"):
        reserve_workers(MACHINE, None, True, [], said.append)
    reserve_workers(MACHINE, None, False, [], said.append)
    assert len(said) == 1


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (12, 0)])
def test_a_newer_gpu_is_used(capability, install):
    install("A newer one", capability)
    assert reserve_workers(MACHINE, None, None, [], pytest.fail) == WorkerResources(1, 4, 1)


def test_trials_that_share_a_gpu_share_its_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1000, 1000))
    gpu = torch.device("cuda")
    assert _fits_gpu(280, gpu, 1) and _fits_gpu(70, gpu, 0.25) and not _fits_gpu(80, gpu, 0.25)
