from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import recipe
from scipy.ndimage import gaussian_filter
from training_helpers import COHORT, IMAGES, held_out_auc, quick, size, train

from ad_ray.data.preprocess import preprocess
from ad_ray.inference.grad_cam import grad_cam
from ad_ray.inference.torch_member import restore_network
from ad_ray.models.layers import FeatureMap
from ad_ray.models.registry import build_network, to_input

CONVOLUTIONAL = ["cnn32", "light-cnn", "small-cnn", "tinynet", "bio-ad", "transfer"]
CONVOLUTIONAL += [pytest.param("hybrid", marks=pytest.mark.slow)]
LESION = np.array([0.3, 0.68])  # Down and across, off both diagonals.


def distance_from_lesion(shape):
    y, x = np.indices(shape) + 0.5
    return np.hypot(y / shape[0] - LESION[0], x / shape[1] - LESION[1])


@pytest.fixture(scope="module")
def planted():
    """The lesion is the only signal: it is given to people whatever their atrophy."""
    cohort = replace(COHORT, person_label=np.arange(30) // 2 % 2)
    images = (IMAGES * 0.7).astype(np.uint8)
    images[(cohort.label == 1)[:, None, None] & (distance_from_lesion(images.shape[1:]) < 0.1)] = (
        255
    )
    return images, cohort


@pytest.mark.parametrize("name", CONVOLUTIONAL)
def test_it_points_at_a_planted_lesion_and_depends_on_the_weights(name, planted, tmp_path):
    images, cohort = planted
    chosen = quick(name, "augment=false")
    results = train(chosen, tmp_path, *planted)
    assert held_out_auc(results, cohort) > 0.9
    network = restore_network(chosen, 2, results[0].weights)
    ill = [row for row in cohort.held_out(0) if cohort.label[row]][::3]
    slices = [preprocess(images[row], chosen.preprocessing) for row in ill]
    heat = np.mean([grad_cam(network, one, 1) for one in slices], axis=0)
    peak = gaussian_filter(heat, len(heat) / 20).argmax()
    assert distance_from_lesion(heat.shape).flat[peak] < 0.17

    torch.manual_seed(0)
    for parameter in network.parameters():
        parameter.data = parameter.flatten()[torch.randperm(parameter.numel())].view(
            parameter.shape
        )
    randomised = np.mean([grad_cam(network, one, 1) for one in slices], axis=0)
    assert np.abs(randomised - heat).sum() > 0.4 * heat.sum()
    assert not any(m._forward_hooks for m in network.modules() if isinstance(m, FeatureMap))


def test_under_global_pooling_it_is_the_published_formula():
    torch.manual_seed(0)
    network = build_network(recipe("resnet18"), 2).eval()
    image = preprocess(IMAGES[0], recipe("resnet18").preprocessing)
    (marker,), kept = [m for m in network.modules() if isinstance(m, FeatureMap)], []
    with marker.register_forward_hook(lambda _, __, output: kept.append(output)):
        logits = network(to_input(torch.tensor(image[None])))[0]
    target = int(logits.argmax())
    (gradient,) = torch.autograd.grad(logits[target] - logits.mean(), kept)
    cells = (gradient.mean((2, 3), keepdim=True) * kept[0]).sum(1, keepdim=True).detach()
    expected = torch.nn.functional.interpolate(cells, image.shape, mode="bilinear")[0, 0].relu()
    with torch.no_grad():
        ours = grad_cam(network, image, target)
    np.testing.assert_allclose(ours, expected / expected.max(), atol=1e-4)


def test_a_backbone_whose_last_map_is_one_cell_still_points_somewhere():
    torch.manual_seed(0)
    chosen = recipe("resnet18", *size(32, 32))
    network = build_network(chosen, 2).eval()
    image = preprocess(IMAGES[0], chosen.preprocessing)
    assert max(np.ptp(grad_cam(network, image, target)) for target in range(2)) > 0.2


def test_a_network_without_convolutions_has_no_map():
    chosen = recipe("tissue-linear")
    image = preprocess(IMAGES[0], chosen.preprocessing)
    assert grad_cam(build_network(chosen, 2), image, 0) is None
