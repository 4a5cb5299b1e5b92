import numpy as np
import pytest
import torch
from helpers import recipe, tensor_for

from ad_ray.errors import UserError
from ad_ray.models.inputs import to_input
from ad_ray.models.registry import build_network
from ad_ray.recipes.loading import builtin_names, load_recipes
from ad_ray.training.recipe_check import check_recipe


@pytest.mark.parametrize("name", builtin_names())
def test_every_recipe_takes_any_image_size(name):
    chosen, rng = recipe(name), np.random.default_rng(0)
    images = [rng.integers(0, 256, shape, np.uint8) for shape in [(208, 176), (16, 16), (20, 3000)]]
    inputs = to_input(torch.from_numpy(tensor_for(images, chosen.preprocessing)))
    logits = build_network(chosen, 3).eval()(inputs)
    assert logits.shape == (3, 3) and logits.isfinite().all()


def test_an_override_goes_to_the_recipes_that_have_its_key():
    overrides = ["epochs=3", "optimizer=rmsprop", "augment=false", "preprocessing.height=64"]
    linear, cnn = load_recipes(["tissue-linear", "small-cnn"], overrides)
    assert (cnn.epochs, cnn.optimizer, cnn.augment) == (3, "rmsprop", False)
    assert linear.preprocessing.height == cnn.preprocessing.height == 64


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("epoch=3", "unknown key 'epoch'"),
        ("epochs", "key=value"),
        ("epochs=0", "epochs"),
        ("learning_rate=nan", "learning_rate"),
        ("name=../up", "name"),
        ("network=vgg", "no network 'vgg'"),
        ("preprocessing.steps=['sharpen']", "no preprocessing step 'sharpen'"),
        ("preprocessing.height=10", "too small"),
        ("imbalance=smoot", "no imbalance strategy 'smoot'"),
        ("task=binary", "--task"),
        ("network=transfer", "need backbones"),
        ("paper.test_share=1", "paper.test_share"),
    ],
)
def test_bad_settings_are_named(override, cause):
    with pytest.raises(UserError, match=cause):
        check_recipe(recipe("cnn32", override))


def test_an_override_cannot_give_two_recipes_one_name():
    with pytest.raises(UserError, match="same name"):
        load_recipes(["cnn32", "small-cnn"], ["name=a"])


def test_a_recipe_file(tmp_path):
    text = """method = "logistic"
        task = "binary"
        network = "tissue-linear"
        inverse_regularization = 1
        preprocessing = { height = 32, width = 32 }
    """
    file = tmp_path / "my model.toml"
    file.write_text(text, "utf-8-sig")
    assert recipe(str(file)).name == "my-model"
    file.write_text(text + "momentum = 0.9")
    with pytest.raises(UserError, match="unknown key 'momentum'"):
        recipe(str(file))


def test_an_unknown_recipe_lists_the_known():
    with pytest.raises(UserError, match=r"cnn32, hybrid.* such as vgg16"):
        recipe("resnet")
