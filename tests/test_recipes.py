import numpy as np
import pytest
import torch
from helpers import recipe

from ad_ray.data.preprocess import preprocess
from ad_ray.errors import UserError
from ad_ray.models.registry import build_network, check_recipe, to_input
from ad_ray.recipes.loading import builtin_names, load_recipes


@pytest.mark.parametrize("name", builtin_names())
@pytest.mark.parametrize("shape", [(208, 176), (16, 16), (20, 3000)])
def test_every_recipe_takes_any_image_size(name, shape):
    chosen = recipe(name)
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    inputs = to_input(torch.from_numpy(preprocess(image, chosen.preprocessing)[None]))
    logits = build_network(chosen, 3).eval()(inputs)
    assert logits.shape == (1, 3) and logits.isfinite().all()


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
    ],
)
def test_bad_settings_are_named(override, cause):
    with pytest.raises(UserError, match=cause):
        check_recipe(recipe("cnn32", override))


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
    with pytest.raises(UserError, match="cnn32, light-cnn"):
        recipe("resnet")
