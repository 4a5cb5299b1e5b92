"""How networks and heads are registered and found."""

import subprocess
import sys

import pytest
from helpers import recipe
from training_helpers import held_out_auc, train_with_new_file

from ad_ray.errors import UserError
from ad_ray.models.registry import build_network, fixed_features_key

NEW_NETWORK = """
from collections import OrderedDict

from torch import nn

from ad_ray.models.registry import register_network


@register_network("perceptron")
def perceptron(config):
    linear = nn.Linear(config.height * config.width, config.classes)
    return nn.Sequential(OrderedDict(flatten=nn.Flatten(), linear=linear))
"""
BUILD_WITHOUT_BACKBONES = """
import sys
from ad_ray.models.registry import build_network
from ad_ray.recipes.loading import load_recipes

for recipe in load_recipes(["cnn32", "tissue-linear"]):
    build_network(recipe, 2)
print(*sys.modules)
"""


def test_a_new_network_takes_one_new_file(tmp_path):
    file = "models/networks/perceptron.py"
    result = train_with_new_file(file, NEW_NETWORK, "network=perceptron", tmp_path)
    assert set(result.weights) == {"linear.weight", "linear.bias"}
    assert held_out_auc([result]) > 0.9


def test_finding_the_networks_does_not_import_timm():
    command = sys.executable, "-c", BUILD_WITHOUT_BACKBONES
    imported = subprocess.check_output(command, text=True).split()
    assert "ad_ray.models.networks.transfer" in imported and "timm" not in imported


@pytest.mark.parametrize(
    ("name", "network", "cause"),
    [
        ("cnn32", "vgg", "The networks are cnn32, cnn32-strided, .* bio-ad, hybrid, transfer; a"),
        ("cnn32", "hybrid", "the networks bio-ad, hybrid, transfer need backbones"),
        ("bio-ad", "tissue-linear", "the others take none"),
        ("tissue-linear", "cnn32", "The networks are tissue-linear;"),
    ],
)
def test_a_network_that_does_not_go_with_its_recipe_is_refused(name, network, cause):
    with pytest.raises(UserError, match=cause):
        build_network(recipe(name, f"network={network}"), 2)


@pytest.mark.parametrize(
    ("arguments", "is_fixed"),
    [
        (["tissue-linear"], True),
        (["best"], True),
        (["bio-ad"], True),
        (["bio-ad", "frozen=false"], False),
        (["bio-ad", "augment=true"], False),
        (["bio-ad", "select_features=true"], False),
        (["cnn32", "frozen=true"], False),
        (["cnn32", "network=tissue-linear", "frozen=true"], False),
    ],
)
def test_features_are_fixed_only_where_nothing_can_change_them(arguments, is_fixed):
    assert (fixed_features_key(recipe(*arguments)) is not None) == is_fixed
