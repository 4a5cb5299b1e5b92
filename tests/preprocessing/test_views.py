"""A new view is one new file, and training, prediction and serving then all use it."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from endpoint_helpers import endpoint
from helpers import STORED, encode
from volume_helpers import nifti_bytes, phantom_volume

from ad_ray.auditing.pixels import cached_pixels, decode_into_cache
from ad_ray.data.formats.reading import decode_scan, peek
from ad_ray.data.scans import PictureScan
from ad_ray.data.source import read_source
from ad_ray.errors import BadImageError, UserError
from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor
from ad_ray.preprocessing import view_registry, views
from ad_ray.preprocessing.cache import Cache
from ad_ray.preprocessing.memory import decoding_bytes
from ad_ray.preprocessing.slicing import apply_views, decode_slices
from ad_ray.preprocessing.steps import THUMBNAIL, check_preprocessing, preprocess
from ad_ray.recipes.loading import load_recipes, with_changes
from ad_ray.recipes.registry import Registry

NEW_FILE = """
import numpy as np

from ad_ray.preprocessing.view_registry import register_view


@register_view("back-to-front", shape=(80, 88))
def coronal(volume):
    return volume.to_grey(volume.voxels[::-1, 36:68, ::-1].transpose(1, 2, 0))


@register_view("faulty", shape=(80, 88))
def faulty(volume):
    return volume.pixels


@register_view("too-few", shape=(80, 88))
def too_few(volume):
    return coronal(volume)[:20]
"""
CORONAL = "back-to-front"
HEADS = {
    label: phantom_volume(label, np.random.default_rng(seed))
    for seed, label in enumerate(["NonDemented", "MildDemented"])
}
HEAD = HEADS["MildDemented"]
SILENT = SimpleNamespace(progress=lambda _: nullcontext(lambda _: None))


@pytest.fixture(autouse=True)
def new_file(tmp_path, monkeypatch):
    """As if it were in ad_ray/preprocessing/views/."""
    unread = Registry(views.__name__)
    for name, view in view_registry._VIEWS.items():
        unread.add(name, view)
    monkeypatch.setattr(view_registry, "_VIEWS", unread)
    (folder := tmp_path / "views").mkdir()
    (folder / "added.py").write_text(NEW_FILE)
    monkeypatch.setattr(views, "__path__", [*views.__path__, str(folder)])
    yield
    sys.modules.pop(f"{views.__name__}.added", None)


@pytest.fixture
def predictor():
    """A stored model, turned to the new view. Its input check knows no volumes, and is dropped."""
    bundle = load_bundle(STORED / "bundle-3")
    (member,) = bundle.index.members
    member = member.model_copy(update={"recipe": with_changes(member.recipe, {"view": CORONAL})})
    index = bundle.index.model_copy(update={"members": [member], "input_check": None})
    return Predictor(replace(bundle, index=index))


def test_training_and_prediction_get_the_same_inputs_from_a_new_view(predictor, tmp_path):
    for label, head in HEADS.items():
        (tmp_path / "data" / label).mkdir(parents=True)
        (tmp_path / "data" / label / "head.nii.gz").write_bytes(nifti_bytes(head, "PIL"))
    settings = predictor.index.members[0].recipe.preprocessing
    as_axial = settings.model_copy(update={"view": "axial"})
    source, cache = read_source(tmp_path / "data", None), Cache(tmp_path / "cache")
    decode_into_cache(source, cache, [settings, as_axial], SILENT)
    training, axial = (cached_pixels(source, cache, one) for one in (settings, as_axial))

    for label, head in HEADS.items():
        rows = source.images[source.images["label"] == label].sort_values("slice").index
        content = nifti_bytes(head)
        served = predictor.prepare_scan([content])
        np.testing.assert_array_equal([one[settings] for one in served], training[rows])
        for number, row in enumerate(rows):
            plane = preprocess(np.ascontiguousarray(head[::-1, 36 + number, ::-1].T), settings)
            assert np.corrcoef(plane.ravel(), training[row].ravel())[0, 1] > 0.99
        # The axial view is as it would be alone, for other members and for the input check.
        slices = decode_slices([content])
        np.testing.assert_array_equal([preprocess(one, as_axial) for one in slices], axial[rows])
        np.testing.assert_array_equal(served[0][THUMBNAIL], preprocess(slices[0], THUMBNAIL))


def test_the_endpoint_answers_from_the_new_view_but_draws_no_map(predictor):
    content = nifti_bytes(HEAD)
    expected = predictor.predict(predictor.prepare_scan([content]))
    with endpoint(predictor) as client:
        assert client.post("/v1/predict", content=content).json() == expected.model_dump()
        assert "only the axial view" in client.post("/v1/explain", content=content).json()["error"]
    extra = decoding_bytes([peek(content)], predictor.views) - decoding_bytes([peek(content)])
    assert extra >= 32 * 80 * 88


def test_a_view_of_volumes_refuses_single_slices(predictor):
    for content in (encode(HEAD[:, :, 40]), nifti_bytes(HEAD[:, :, 40:41])):
        with pytest.raises(BadImageError, match=f"the {CORONAL} view needs a whole volume"):
            predictor.prepare_scan([content])
    with pytest.raises(BadImageError, match="needs a whole volume"):
        apply_views(PictureScan(HEAD[:, :, 40]), predictor.views)


def test_a_view_that_gives_another_number_of_images_is_refused():
    with pytest.raises(BadImageError, match=r"\(20, 80, 88\), and must give uint8 \(32, 80, 88\)"):
        apply_views(decode_scan([nifti_bytes(HEAD)]), ["too-few"])


def test_an_unknown_view_is_refused_with_the_known_ones():
    with pytest.raises(UserError, match=rf"no view 'oblique'\. The views are: axial, {CORONAL}"):
        check_preprocessing(THUMBNAIL.model_copy(update={"view": "oblique"}))


def test_a_fault_in_a_view_is_not_blamed_on_the_file():
    with pytest.raises(AttributeError, match="pixels"):
        apply_views(decode_scan([nifti_bytes(HEAD)]), ["faulty"])


def test_two_views_cannot_share_a_name():
    with pytest.raises(ValueError, match="'axial' is registered twice"):
        view_registry.register_view("axial", (8, 8))(lambda volume: volume.voxels)


@pytest.mark.parametrize("key", ["view", "preprocessing.view"])
def test_a_recipe_names_its_view_and_stores_it_only_if_it_is_not_axial(key):
    (plain,) = load_recipes(["tissue-linear"])
    (changed,) = load_recipes(["tissue-linear"], [f"{key}={CORONAL}"])
    assert "view" not in {*plain.model_dump(), *plain.model_dump()["preprocessing"]}
    assert changed.model_dump()["preprocessing"]["view"] == CORONAL
    assert with_changes(changed, {"view": "axial"}) == plain
