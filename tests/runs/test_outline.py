"""The common outline of a model's training pictures."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import recipe, tensor_for
from scipy import ndimage

from ad_ray.data.phantoms import phantom_head
from ad_ray.errors import UserError
from ad_ray.inference.bundle import load_bundle, make_bundle
from ad_ray.preprocessing.chain_settings import ChainSettings
from ad_ray.preprocessing.steps import THUMBNAIL
from ad_ray.preprocessing.t1.frame import template_slices
from ad_ray.runs.outputs.outline import chain_for_pictures

OWN = template_slices() > 0
OUTLINE = ndimage.binary_erosion(OWN, np.ones((1, 5, 5)))


@pytest.fixture(scope="module")
def stacks():
    """Eight brains in the papers' frame, all cut with one mask that is not the template's."""
    noise = np.random.default_rng(0).normal(0, 4, (8, *OWN.shape))
    return ((template_slices() + noise).clip(30, 255) * OUTLINE).astype(np.uint8)


def chain_for(stacks):
    """The pictures come in no order."""
    rows = [(number, image) for number, stack in enumerate(stacks) for image in stack]
    table = pd.DataFrame(rows, columns=["subject", "image"]).sample(frac=1, random_state=0)
    reader = SimpleNamespace(read=lambda rows: list(rows["image"]))
    audit = SimpleNamespace(usable=table.assign(slice=-1), slices=reader)
    thumbnails = tensor_for(table["image"], THUMBNAIL)
    return chain_for_pictures(audit, thumbnails, table["subject"].to_numpy())


def test_a_bundle_keeps_the_outline_of_unordered_pictures(stacks, tmp_path):
    weights = {recipe("tissue-linear"): [b""]}
    make_bundle(["a", "b"], weights, {}, None, b"", b"", chain=chain_for(stacks)).save(tmp_path)
    np.testing.assert_array_equal(load_bundle(tmp_path).chain.outline, OUTLINE)
    (tmp_path / "outline.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match=r"outline\.safetensors is damaged"):
        load_bundle(tmp_path)
    with pytest.raises(UserError, match="outline is damaged"):
        _ = ChainSettings(1, b"text").outline


def test_levels_that_no_picture_shows_get_the_templates_outline(stacks):
    outline = chain_for(stacks[:, 2:28]).outline
    np.testing.assert_array_equal(outline[2:28], OUTLINE[2:28])
    assert (outline[28:] != OWN[28:]).mean() < 0.005 < (outline[28:] != OUTLINE[28:]).mean()


def test_pictures_in_another_frame_get_no_chain(stacks):
    rng = np.random.default_rng(0)
    assert chain_for([phantom_head("NonDemented", 32, rng) for _ in range(6)]) is None
    for other in (np.roll(stacks, 3, 2), stacks[:, :, ::-1].copy(), stacks[:, ::4], stacks[:3]):
        assert chain_for(other) is None
