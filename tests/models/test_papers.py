"""What is particular to each paper: sizes, preprocessing, feature selection and splits."""

import cv2
import numpy as np
import pytest
import torch
from helpers import recipe
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from training_helpers import IMAGES

from ad_ray.data.folds import Cohort
from ad_ray.errors import UserError
from ad_ray.evaluation.leakage import count_overlap
from ad_ray.models.layers import trainable
from ad_ray.models.registry import build_network
from ad_ray.preprocessing.steps import preprocess
from ad_ray.recipes.loading import builtin_names, load_recipes
from ad_ray.recipes.schema import Preprocessing
from ad_ray.training.feature_selection import select_features
from ad_ray.training.imbalance import STRATEGIES
from ad_ray.training.protocols import originals_split, paper_split

PAPERS = [each for each in load_recipes(builtin_names()) if each.paper.claim]

# The shape of the papers' data set, with noise for pixels.
LABELS = np.arange(4).repeat([100, 70, 28, 2])
COHORT = Cohort(list("abcd"), np.arange(200).repeat(32), LABELS, np.arange(200) % 5, 0)
NOISE = np.random.default_rng(0).integers(0, 256, (6400, 4, 4), np.uint8)
IN_TEST_FOLDER = np.arange(6400) % 32 >= 26


def count(module):
    return sum(parameter.numel() for parameter in trainable(module).values())


def test_each_paper_is_cited_and_its_variants_are_valid():
    assert [each.name for each in PAPERS] == ["bio-ad", "cnn32", "hybrid", "light-cnn", "tinynet"]
    for each in PAPERS:
        assert each.citation and each.choices
        for variant in (*each.paper.variants, *each.paper.comparisons):
            changed = recipe(each.name, *variant.set)
            assert changed != each and changed.imbalance in STRATEGIES


@pytest.mark.parametrize(("name", "last"), [("cnn32", [4, 2]), ("cnn32-strided", [2, 1])])
def test_only_a_stride_gives_cnn32_its_papers_last_map_sizes(name, last):
    maps, sides = torch.zeros(1, 1, 32, 32), []
    for layer in build_network(recipe("cnn32", f"network={name}"), 2):
        maps = layer(maps)
        if isinstance(layer, torch.nn.Conv2d | torch.nn.MaxPool2d):
            sides.append(maps.shape[-1])
    assert sides == [30, 15, 13, 6, *last] and maps.shape == (1, 2)


def test_bio_ad_has_the_papers_trainable_parameters():
    assert count(build_network(recipe("bio-ad"), 4)) == 5_380_584


def test_hybrid_has_the_papers_parameters_but_for_two_conventions_of_keras():
    network = build_network(recipe("hybrid"), 4)
    assert network.head[0].in_features == 34_816 and count(network.head) == 36_706_308
    inception, resnet = (list(branch.modules()) for branch in network.features)
    scales = sum(m.num_features for m in inception if isinstance(m, torch.nn.BatchNorm2d))
    biases = sum(m.out_channels for m in resnet if isinstance(m, torch.nn.Conv2d))
    assert count(network) - scales + biases == 82_009_252


def test_the_k_means_mask_is_the_papers_pipeline():
    resized = preprocess(IMAGES[0], Preprocessing(height=98, width=98))
    value = cv2.cvtColor(cv2.cvtColor(resized, cv2.COLOR_GRAY2BGR), cv2.COLOR_BGR2HSV)[..., 2]
    clusters = KMeans(2, n_init=3, random_state=0).fit(value.reshape(-1, 1) / 1)
    expected = resized * (clusters.labels_ == clusters.cluster_centers_.argmax()).reshape(98, 98)
    ours = preprocess(IMAGES[0], recipe("hybrid").preprocessing)
    assert (ours == expected).mean() > 0.995 and (ours != resized).mean() > 0.05


@settings(max_examples=25)
@given(st.integers(0, 999))
def test_every_selected_feature_passes_its_partial_z_test(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(400, 12))
    features[:, 2] = features[:, 0] + features[:, 1] + rng.normal(0, 0.6, 400)  # Enters first.
    features[:, 3], features[:, 4] = 0, features[:, 0]  # Background, and a duplicate.
    label = (features[:, 0] + features[:, 1] + rng.normal(0, 0.3, 400) > 0).astype(int)
    kept = select_features(features, label)
    assert kept[1] and kept[0] != kept[4] and not kept[3]

    design = np.column_stack([features[:, kept], np.ones(400)])
    weights, residual, *_ = np.linalg.lstsq(design, label)
    variance = np.linalg.inv(design.T @ design).diagonal() * residual / (400 - design.shape[1])
    assert (np.abs(weights / np.sqrt(variance))[:-1] > 1.96).all()


@pytest.mark.parametrize(
    ("name", "sizes", "synthetic"),
    [
        ("light-cnn", (4096, 1024, 1280), False),
        ("cnn32", (4480, 960, 960), False),
        ("bio-ad", (10240, 1280, 1280), True),
        ("hybrid", (10240, 2560, 2560), True),
    ],
)
def test_a_papers_split_has_its_sizes_and_its_leak(name, sizes, synthetic):
    split = paper_split(recipe(name), COHORT, NOISE, IN_TEST_FOLDER)
    assert list(map(len, (split.training, split.validation, split.test))) == pytest.approx(
        sizes, abs=2
    )
    assert not set(split.training) & {*split.validation, *split.test}
    overlap = count_overlap(split)
    assert overlap["also_in_training"] == overlap["test_people"] > 190
    assert (overlap["synthetic_test_rows"] > len(split.test) * 0.4) == synthetic


def test_repeated_images_count_as_synthetic():
    split = paper_split(recipe("bio-ad", "imbalance=random-over"), COHORT, NOISE, IN_TEST_FOLDER)
    assert split.is_synthetic(split.test).mean() == pytest.approx(0.5, abs=0.05)


def test_the_folder_split_counts_only_people_on_both_sides():
    chosen = recipe("light-cnn", "paper.split=folders", "imbalance=smote")
    in_test = IN_TEST_FOLDER | (COHORT.subject < 7)
    split = paper_split(chosen, COHORT, NOISE, in_test)
    np.testing.assert_array_equal(split.test, np.flatnonzero(in_test))
    assert count_overlap(split)["also_in_training"] == 193
    with pytest.raises(UserError, match="every class in both"):
        paper_split(chosen, COHORT, NOISE, in_test & False)


@pytest.mark.parametrize("own_copies", [0, 2000])
def test_tinynet_trains_on_copies_and_is_tested_on_their_originals(own_copies):
    split = originals_split(recipe("tinynet"), COHORT, np.arange(own_copies) % 4)
    copies = np.concatenate([split.training, split.validation])
    assert len(copies) == (own_copies or 33_984) and copies.min() == 6400
    assert len(split.validation) / len(copies) == pytest.approx(0.2, abs=0.001)
    assert split.is_synthetic(copies).all() != bool(own_copies)
    assert list(split.test) == list(range(6400))
    assert count_overlap(split)["traced"] != bool(own_copies)
