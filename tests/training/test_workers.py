"""Every network on two real workers, joined by torch's process group."""

import os
from dataclasses import replace

import pytest
import torch
from helpers import recipe
from torch import distributed
from training_helpers import COHORT, job_for, quick, size

from ad_ray.models.backbones import create_backbone
from ad_ray.recipes.loading import COMPARED_NETWORKS, builtin_names
from ad_ray.training import cross_validation
from ad_ray.training.process_group import ProcessGroup

DEEPER_TWINS = ("vgg19", "resnet101", "densenet169")
NAMES = [*builtin_names(), *(name for name in COMPARED_NETWORKS if name not in DEEPER_TWINS)]


def short_job(name, folder):
    """Five rows in batches of four: the last batch gives one worker one row, and the other none."""
    if name in COMPARED_NETWORKS:
        side = 75 if "inception" in name else 32
        chosen = recipe(name, *size(side, side), "epochs=1", "batch_size=4")
        # Only the replicas matter here, so these start from random weights and download nothing.
        job = replace(job_for(recipe("cnn32", *size(side, side)), folder), recipe=chosen)
        torch.manual_seed(0)
        weights = create_backbone(name, side, side).state_dict()
        job = replace(job, pretrained={name: {key: t.numpy() for key, t in weights.items()}})
    else:
        job = job_for(
            quick(name, *["epochs=1", "batch_size=4"] * (recipe(name).method == "gradient")), folder
        )
    split = job.splits[0]
    rows = split.training[[0, 1, -1, -2]].tolist()
    rows.append(next(r for r in split.training if COHORT.label[r] != COHORT.label[rows[0]]))
    split = replace(split, training=torch.tensor(rows).numpy(), test=split.test[:3])
    return replace(job, splits={0: replace(split, validation=split.validation[:1])})


def work(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    torch.set_num_threads(1)
    store = distributed.FileStore(str(folder / "meeting"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    build_network, built, sums = cross_validation.build_network, [], {}

    def measure(network):
        weights = [t for t in network.state_dict().values() if t.is_floating_point()]
        return [t.abs().sum().item() for t in weights]

    def recording(*arguments):
        network = build_network(*arguments)
        built.append((network, measure(network)))
        return network

    cross_validation.build_network = recording
    cross_validation.FoldFiles.save_state = cross_validation.FoldFiles.save_result = lambda *_: None
    for name in NAMES:
        cross_validation.cross_validate(
            [short_job(name, folder / name)], torch.device("cpu"), lambda *_: None
        )
        network, before = built.pop()
        sums[name] = before, measure(network)
    with pytest.raises(RuntimeError, match="weights differ"):
        torch.manual_seed(rank)
        ProcessGroup.current().require_same_weights(torch.nn.Linear(3, 3))
    torch.save(sums, folder / f"{rank}.pt")


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    torch.multiprocessing.spawn(work, (folder,), nprocs=2)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("name", NAMES)
def test_replicas_learn_and_stay_identical(name, replicas):
    (before, first), (_, second) = (replica[name] for replica in replicas)
    assert first == second != before
