from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import recipe, tensor_for
from scipy.ndimage import gaussian_filter
from training_helpers import COHORT, IMAGES, held_out_auc, quick, size, train

from ad_ray.inference.evidence import Explainer, typical_maps
from ad_ray.inference.grad_cam import grad_cam
from ad_ray.inference.torch_member import restore_network
from ad_ray.models.inputs import to_input
from ad_ray.models.layers import FeatureMap
from ad_ray.models.registry import build_network
from ad_ray.preprocessing.steps import preprocess

CONVOLUTIONAL = ["cnn32", "light-cnn", "small-cnn", "tinynet", "bio-ad", "transfer"]
CONVOLUTIONAL += [pytest.param("hybrid", marks=pytest.mark.slow)]
LESION = np.array([0.3, 0.68])  # Down and across, off both diagonals.


def distance_from_lesion(shape):
    y, x = np.indices(shape) + 0.5
    return np.hypot(y / shape[0] - LESION[0], x / shape[1] - LESION[1])


def evidence_for_disease(network, images):
    return grad_cam(network, np.array(images), np.array([-1, 1]))


def positive_part(maps):
    maps = maps.clip(0)
    return np.mean(maps / (maps.max(axis=(1, 2), keepdims=True) + 1e-12), axis=0)


@pytest.fixture(scope="module")
def planted():
    """The lesion is the only signal: it is given to subjects whatever their atrophy."""
    cohort = replace(COHORT, subject_label=np.arange(30) // 2 % 2)
    images = (IMAGES * 0.7).astype(np.uint8)
    images[(cohort.label == 1)[:, None, None] & (distance_from_lesion(images.shape[1:]) < 0.1)] = (
        255
    )
    return images, cohort


@pytest.mark.parametrize("name", CONVOLUTIONAL)
def test_it_points_at_a_planted_lesion_and_depends_on_the_weights(name, planted, tmp_path):
    images, cohort = planted
    chosen = quick(name, "augment=false")
    if "standard-contrast" in chosen.preprocessing.steps:
        # So large a lesion would set the whole slice's contrast, and so be a signal everywhere.
        chosen = quick(name, "augment=false", "preprocessing.steps=[]")
    results = train(chosen, tmp_path, *planted)
    assert held_out_auc(results, cohort) > 0.9
    network = restore_network(chosen, 2, results[0].weights)
    ill = [row for row in cohort.held_out(0) if cohort.label[row]][::3]
    slices = [preprocess(images[row], chosen.preprocessing) for row in ill]
    heat = positive_part(evidence_for_disease(network, slices))
    peak = gaussian_filter(heat, len(heat) / 20).argmax()
    assert distance_from_lesion(heat.shape).flat[peak] < 0.17

    def change_after_a_shuffle():
        for weights in network.parameters():
            weights.data = weights.flatten()[torch.randperm(weights.numel())].view(weights.shape)
        return np.abs(positive_part(evidence_for_disease(network, slices)) - heat).sum()

    # Even random filters respond to the lesion, so one shuffle may get its sign right by chance.
    torch.manual_seed(0)
    assert np.mean([change_after_a_shuffle() for _ in range(5)]) > 0.4 * heat.sum()
    assert not any(m._forward_hooks for m in network.modules() if isinstance(m, FeatureMap))


def test_under_global_pooling_it_is_the_published_formula():
    torch.manual_seed(0)
    network = build_network(recipe("resnet18"), 2).eval()
    image = preprocess(IMAGES[0], recipe("resnet18").preprocessing)
    (marker,), kept = [m for m in network.modules() if isinstance(m, FeatureMap)], []
    with marker.register_forward_hook(lambda _, __, output: kept.append(output)):
        logits = network(to_input(torch.tensor(image[None])))[0]
    (gradient,) = torch.autograd.grad(logits[1] - logits[0], kept)
    cells = (gradient.sum((2, 3), keepdim=True) * kept[0]).sum(1, keepdim=True).detach()
    expected = torch.nn.functional.interpolate(cells, image.shape, mode="bilinear")[0, 0]
    with torch.no_grad():
        (ours,) = evidence_for_disease(network, [image])
    np.testing.assert_allclose(ours, expected, atol=1e-4 * expected.abs().max())


def test_a_backbone_whose_last_map_is_one_cell_still_points_somewhere():
    torch.manual_seed(0)
    chosen = recipe("resnet18", *size(32, 32))
    network = build_network(chosen, 2).eval()
    image = preprocess(IMAGES[0], chosen.preprocessing)
    maps = evidence_for_disease(network, [image])
    assert np.ptp(maps) > 0.2 * np.abs(maps).max()


@pytest.mark.parametrize("name", ["tissue-linear", "best"])
def test_a_linear_model_points_at_the_lesion_and_its_map_adds_up(name, planted, tmp_path):
    (images, cohort), chosen = planted, quick(name)
    weights, tensors = (
        train(chosen, tmp_path, *planted)[0].weights,
        tensor_for(images, chosen.preprocessing),
    )
    network = restore_network(chosen, 2, weights)
    explainer = Explainer(chosen, [network], typical_maps(chosen, 2, weights, tensors))
    ill = [row for row in cohort.held_out(0) if cohort.label[row]]
    slices = [{chosen.preprocessing: one} for one in tensors[ill]]
    (heat,) = explainer.maps(slices, images[:1], np.array([-1, 1]))
    peak = gaussian_filter(heat, len(heat) / 20).argmax()
    assert distance_from_lesion(heat.shape).flat[peak] < 0.17
    odds = network(to_input(torch.tensor(tensors))).diff().detach().numpy()
    assert heat.mean() == pytest.approx(odds[ill].mean() - odds.mean(), rel=0.05)


def test_a_transformer_has_no_map():
    network = build_network(recipe("vit_tiny_patch16_224", *size(32, 32)), 2).eval()
    assert evidence_for_disease(network, IMAGES[:1, :32, :32]) is None
