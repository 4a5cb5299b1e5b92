"""The fast step against the plain one. The CUDA tests run wherever there is a GPU."""

import copy

import pytest
import torch
from helpers import recipe, tensor_for
from torch._subclasses.fake_tensor import FakeTensorMode
from training_helpers import COHORT, IMAGES, held_out_auc, needs_gpu, quick, size, train

from ad_ray.models.inputs import to_input
from ad_ray.models.layers import MapDropout
from ad_ray.models.registry import build_network
from ad_ray.recipes.loading import builtin_names
from ad_ray.training import augment as augmentation
from ad_ray.training.loss_selection import build_loss
from ad_ray.training.losses import LOSSES
from ad_ray.training.optimizers import build_optimizer, set_rate
from ad_ray.training.process_group import ProcessGroup
from ad_ray.training.step import GraphedStep, Step

SMALL = (*size(32, 32), "batch_size=16")
NO_DRAWS = "augment=false", "altered_copies=false"
NETWORK_RECIPES = ["cnn32", "light-cnn", "small-cnn", "tinynet", "bio-ad"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("name", NETWORK_RECIPES)
def test_the_step_matches_plain_pytorch(name, device):
    """Over two epochs, with a short last batch and a rate that changes at every step."""
    torch.manual_seed(0)
    chosen = recipe(name, *SMALL, "dropout=0", "map_dropout=0", *NO_DRAWS)
    images = torch.from_numpy(tensor_for(IMAGES, chosen.preprocessing)).to(device)
    labels = torch.as_tensor(COHORT.label, device=device)
    network = build_network(chosen, 2).to(device)
    plain = copy.deepcopy(network)
    optimizer, plain_optimizer = build_optimizer(chosen, network), build_optimizer(chosen, plain)
    loss = build_loss(chosen, labels, 2)
    step = Step(chosen, network, optimizer, loss, images, labels, ProcessGroup())
    run = GraphedStep(step) if device == "cuda" else step

    for number, rows in enumerate(torch.randperm(len(images), device=device).split(16) * 2):
        for each in (optimizer, plain_optimizer):
            set_rate(each, 1e-3 / (1 + number))
        step.loss_sum.zero_()
        run(rows)
        plain_optimizer.zero_grad()
        expected = loss(plain(to_input(images[rows])), labels[rows]).mean()
        expected.backward()
        plain_optimizer.step()
        assert step.loss_sum.item() / len(rows) == pytest.approx(expected.item(), rel=2e-3)
    assert device == "cpu" or run.graph is not None


@pytest.mark.parametrize(
    ("name", "loss_name"),
    [
        *((name, "cross-entropy") for name in (*NETWORK_RECIPES, "hybrid", "transfer")),
        *(("cnn32", loss_name) for loss_name in LOSSES),
    ],
)
def test_a_step_never_reads_a_value_back(name, loss_name):
    """Fake tensors have no values, so this raises wherever a CUDA graph's capture would."""
    chosen = quick(name, "augment=true", "altered_copies=true")
    network = build_network(chosen, 2)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fake = {key: mode.from_tensor(value) for key, value in network.state_dict().items()}
        network.load_state_dict(fake, assign=True)
        shape, labels = chosen.preprocessing, torch.zeros(16, dtype=torch.long)
        images = torch.zeros(16, shape.height, shape.width, dtype=torch.uint8)
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            loss = LOSSES[loss_name].from_labels(torch.tensor([0, 1]), 2, name == "tinynet")
        optimizer = torch.optim.SGD(network.parameters(), foreach=False)
        step = Step(chosen, network, optimizer, loss, images, labels, ProcessGroup())
        step(torch.arange(16))
        with pytest.raises(RuntimeError):
            step.loss_sum.item()


@needs_gpu
@pytest.mark.parametrize("name", builtin_names())
def test_the_gpu_path_learns(name, tmp_path):
    # After six epochs of so few phantoms, fine-tuning has learnt with some seeds and not others.
    chosen = quick(name, *["epochs=12"] * (name == "transfer"))
    assert held_out_auc(train(chosen, tmp_path, device="cuda")) > 0.9


@pytest.mark.slow  # Where bf16 is emulated.
def test_a_long_run_on_a_cpu_learns_in_bf16(tmp_path, monkeypatch):
    monkeypatch.setattr("ad_ray.training.loop.should_use_bf16", lambda *_: True)
    assert held_out_auc(train(quick("light-cnn"), tmp_path)) > 0.9


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_every_step_draws_new_dropout(device):
    chosen = recipe("cnn32")
    images = torch.from_numpy(tensor_for(IMAGES, chosen.preprocessing)).to(device)
    labels, network = (
        torch.as_tensor(COHORT.label, device=device),
        build_network(chosen, 2).to(device),
    )
    optimizer, loss = build_optimizer(chosen, network), build_loss(chosen, labels, 2)
    set_rate(optimizer, 0)
    step, losses = Step(chosen, network, optimizer, loss, images, labels, ProcessGroup()), set()
    run = GraphedStep(step) if device == "cuda" else step
    for _ in range(8):
        step.loss_sum.zero_()
        run(torch.arange(chosen.batch_size, device=device))
        losses.add(step.loss_sum.item())
    assert len(losses) == 8


def test_map_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    layer, maps = MapDropout(0.25), torch.ones(64, 8, 16, 16, requires_grad=True)
    dropped = layer(maps)
    assert (dropped == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(torch.autograd.grad(dropped.sum(), maps)[0], dropped)
    assert torch.equal(layer.eval()(maps), maps)


def test_augmentation_differs_by_image_and_keeps_the_brain():
    torch.manual_seed(0)
    batch = to_input(torch.from_numpy(IMAGES[:1]).expand(32, -1, -1))
    augmented = augmentation.augment(batch)
    assert len(augmented.flatten(1).unique(dim=0)) == 32
    torch.testing.assert_close(augmented.mean((1, 2, 3)), batch.mean((1, 2, 3)), rtol=0.25, atol=0)


def test_augmentation_of_no_strength_only_mirrors(monkeypatch):
    for limit in ("_MAX_TURN_RADIANS", "_MAX_ZOOM", "_MAX_SHIFT", "_MAX_LOG_GAMMA"):
        monkeypatch.setattr(augmentation, limit, 0)
    torch.manual_seed(0)
    batch = to_input(torch.from_numpy(IMAGES[:16]))
    augmented = augmentation.augment(batch)
    same, mirrored = ((augmented - b).abs().amax((1, 2, 3)) < 1e-4 for b in (batch, batch.flip(3)))
    assert (same ^ mirrored).all() and same.any() and mirrored.any()
