"""The T1 chain on made-up heads. tests/real_data/test_t1_heads.py has it on real ones."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import nibabel
import numpy as np
import pytest
from heads import correlation, dice, head, not_a_head
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation
from volume_helpers import phantom_volume, reoriented

from ad_ray.data.formats.reading import decode_scan
from ad_ray.data.scans import VolumeScan
from ad_ray.errors import BadImageError
from ad_ray.preprocessing.t1 import frame, registration, stripping
from ad_ray.preprocessing.t1.bias_field import correct_bias
from ad_ray.preprocessing.t1.chain import CHAIN_VERSION, is_prepared, is_stripped, prepare_t1
from ad_ray.preprocessing.t1.frame import axial_slices, common_outline, template_slices
from ad_ray.preprocessing.t1.grids import Volume, scaling
from ad_ray.preprocessing.t1.network import load_network
from ad_ray.preprocessing.t1.prepared import PreparedScan
from ad_ray.preprocessing.t1.preview import preview
from ad_ray.preprocessing.t1.template import AFFINE, load_template

HERE = Path(__file__).parent
raw = cache(head)


@pytest.fixture(scope="module")
def prepared():
    return prepare_t1(raw())


def turning(degrees):
    return nibabel.affines.from_matvec(Rotation.from_euler("xyz", degrees, True).as_matrix())


def assert_same(first, second):
    np.testing.assert_equal(asdict(first), asdict(second))


def pinned_pixels(prepared):
    return {
        "voxels": prepared.voxels[::7, ::7, ::7],
        "slices": axial_slices(prepared)[::5, ::3, ::3],
    }


def test_the_pixels_are_those_that_this_version_of_the_chain_has_always_given(prepared):
    """Bundles depend on them. If they must change, raise CHAIN_VERSION and store new ones."""
    with np.load(HERE / f"chain-{CHAIN_VERSION}.npz") as stored:
        for name, pixels in pinned_pixels(prepared).items():
            change = np.abs(pixels.astype(int) - stored[name])[stored[name] > 0]
            assert change.mean() < 0.3 and change.max() <= 6  # Processors round differently.


@pytest.mark.parametrize("name", ["coarse", "fine"])
def test_the_networks_give_deepbets_own_masks(name):
    """jobs/make_t1_assets.py stored those."""
    example = np.pad(load_template().voxels[:192:2, ::2, ::2] / 255, [(0, 0), (5, 6), (0, 1)])
    with np.load(HERE / "deepbet-masks.npz") as stored:
        assert dice(load_network(name, "cpu")(example), stored[name]) > 0.999


def test_a_head_is_stripped_registered_and_left_as_it_was(prepared):
    assert prepared.refusal == "" and np.array_equal(raw().voxels, head().voxels)
    assert dice(prepared.mask, raw(stripped=True).voxels > 0) > 0.95
    assert correlation(axial_slices(prepared), template_slices()) > 0.9
    moved = Volume(prepared.mask * np.float32(1), prepared.to_template @ prepared.scan_affine)
    assert dice(moved.resample(AFFINE, prepared.brain.shape).voxels > 0.5, prepared.brain) > 0.99


def test_nothing_is_kept_where_a_face_would_be(prepared):
    _, y, z = np.nonzero(prepared.voxels)
    assert not ((y + AFFINE[1, 3] > 45) & (z + AFFINE[2, 3] < -42)).any()  # Eyes, nose and mouth.
    assert prepared.voxels[~prepared.brain].any()


def test_the_preview_of_a_refused_scan_shows_nothing_far_from_its_mask(prepared):
    """Its registration may have put the face where the brain belongs."""
    lost = replace(prepared, brain=np.zeros_like(prepared.brain))
    shown, hidden = (
        np.median(Image.open(io.BytesIO(preview(one))).crop((50, 60, 120, 140)))
        for one in (lost, replace(lost, refusal="registration failed"))
    )
    assert shown > 100 and hidden == 0


def test_tilt_shift_shading_and_gain_hardly_change_the_slices(prepared):
    scan = head(tilt=(25, -15, 10), shift=(4, -6, 5), shading=0.4)
    other = prepare_t1(replace(scan, voxels=scan.voxels * 1e-5))
    assert other.refusal == "" and other.measures["turn_degrees"] == pytest.approx(31, abs=3)
    assert correlation(axial_slices(other), axial_slices(prepared)) > 0.98


def test_stripping_beforehand_does_no_harm(prepared):
    other = prepare_t1(raw(stripped=True))
    assert other.refusal == ""
    assert correlation(axial_slices(other), axial_slices(prepared)) > 0.98


def test_a_header_with_the_wrong_orientation_is_overcome(prepared):
    other = prepare_t1(replace(raw(), affine=turning([90, 0, 90]) @ raw().affine))
    assert other.refusal == "" and dice(other.mask, prepared.mask) > 0.98
    assert correlation(axial_slices(other), axial_slices(prepared)) > 0.98


def test_neither_the_files_order_of_axes_nor_another_thread_changes_a_voxel(prepared):
    scans = [VolumeScan(*reoriented(raw().voxels, axes)) for axes in ("LIA", "PSR")]
    with ThreadPoolExecutor() as threads:
        for other, axes in zip(threads.map(prepare_t1, scans), ("LIA", "PSR"), strict=True):
            assert np.array_equal(other.voxels, prepared.voxels)
            assert dice(other.mask, reoriented(prepared.mask, axes)[0]) > 0.995


def test_large_ventricles_are_accepted_and_still_show(prepared):
    other = prepare_t1(head(ventricles=6))
    fluid, more = (np.isin(axial_slices(one), range(1, 60)).sum() for one in (prepared, other))
    assert other.refusal == "" and more > 2 * fluid


def test_what_is_not_a_brain_is_refused_and_has_a_preview(prepared):
    melon = prepare_t1(not_a_head())
    assert "not look like a T1 scan of a brain" in melon.refusal and melon.score < prepared.score
    assert Image.open(io.BytesIO(preview(melon))).size == (537, 203)


def without_top(scan):
    return replace(scan, voxels=scan.voxels[:, :, :76])


def with_zeros_aslant(scan):
    x, _, z = np.indices(scan.voxels.shape)
    return replace(scan, voxels=scan.voxels * (x + z < 130))


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (without_top, "cut off: about"),
        (with_zeros_aslant, "one side is flat"),
        (lambda scan: VolumeScan(scan.voxels[::4], scan.affine @ scaling([4, 1, 1])), "8.0 mm"),
        (lambda scan: replace(scan, affine=scaling(1.25) @ scan.affine), "Check the voxel size"),
    ],
)
def test_a_spoilt_scan_is_refused_with_its_reason(spoil, reason):
    assert reason in prepare_t1(spoil(raw())).refusal


def test_a_failed_registration_is_refused(monkeypatch):
    register = registration.register
    monkeypatch.setattr(registration, "register", lambda *a: register(*a) @ turning([0, 0, 16]))
    assert "registration failed" in prepare_t1(raw()).refusal


@pytest.mark.parametrize("keeps_the_head", [True, False])
def test_a_failed_stripping_is_refused(keeps_the_head, monkeypatch):
    strip = stripping.strip

    def badly(*arguments):
        upright, mask = strip(*arguments)
        x, y, z = np.ogrid[:192, :192, :192]
        mask &= (x - 145) ** 2 + (y - 120) ** 2 + (z - 108) ** 2 > 52**2  # Much of a frontal lobe.
        return upright, (upright.voxels > 0.05 if keeps_the_head else mask)

    monkeypatch.setattr(stripping, "strip", badly)
    assert "skull stripping failed" in prepare_t1(raw()).refusal


@pytest.mark.parametrize(
    ("voxels", "affine", "reason"),
    [
        (np.zeros((40, 40, 40)), np.eye(4), "blank"),
        (np.full((40, 40, 40), np.nan), np.eye(4), "blank"),
        (np.indices((40, 40, 4))[0], np.eye(4), "under 8 voxels thick"),
        (np.indices((5000, 8, 8))[0], np.eye(4), "4,096 voxels long"),
        (np.indices((40, 40, 40))[0], scaling(0.001), "Check its voxel size"),
        (np.indices((40, 40, 40))[0], scaling([1, 1, 0]), "impossible"),
        (np.indices((40, 40, 40))[0], scaling(1, np.nan), "impossible"),
    ],
)
def test_an_impossible_volume_is_an_error(voxels, affine, reason):
    with np.errstate(invalid="ignore"), pytest.raises(BadImageError, match=reason):
        prepare_t1(VolumeScan(voxels.astype(np.float32), affine))


def junk(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(8, 60, 3)
    voxels = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(0, 4))
    voxels = voxels.clip(np.quantile(voxels, rng.choice([0, 0.5, 0.99]))) * 10 ** rng.uniform(-9, 9)
    affine = turning(rng.uniform(0, 360, 3)) @ scaling(rng.uniform(20, 400, 3) / shape)
    return VolumeScan(voxels.astype(np.float32), affine)


@settings(max_examples=3)
@given(st.integers(0, 2**32))
def test_junk_is_always_refused(seed):
    try:
        result = prepare_t1(junk(seed))
    except BadImageError:
        return
    assert result.refusal and np.isfinite([result.score, *result.measures.values()]).all()


def test_it_survives_being_stored(prepared):
    content = prepared.to_bytes()
    assert len(content) < 2 * 2**20
    assert_same(PreparedScan.from_bytes(content), prepared)


def test_a_prepared_file_comes_back_unchanged_without_a_network(prepared, monkeypatch):
    scan, mask = (decode_scan([content]) for content in prepared.nifti_files())
    assert np.array_equal(mask.voxels, prepared.mask) and np.allclose(mask.affine, raw().affine)
    monkeypatch.delattr(stripping, "load_network")
    again = prepare_t1(scan)
    assert again.refusal == "" and np.array_equal(again.voxels, prepared.voxels)
    assert np.array_equal(again.brain, prepared.brain)
    assert not is_prepared(replace(scan, voxels=scan.voxels * 0.9))
    assert not is_prepared(VolumeScan(load_template().voxels, AFFINE))  # Registered by other means.


def test_the_skull_is_noticed_whatever_the_background_and_the_voxel_size():
    whole, brain = raw().voxels, raw(stripped=True).voxels
    phantom = phantom_volume("ModerateDemented", np.random.default_rng(0)).astype(np.float32)
    z_scored = np.where(brain > 0, (brain - brain[brain > 0].mean()) / 100, 0)
    for voxels in (brain, z_scored, phantom, np.pad(phantom, 50)):
        assert is_stripped(VolumeScan(voxels, scaling(8)))
    for voxels in (whole, whole * (whole > 50), (whole * (whole > 50))[:, :, 45:65], 0 * whole):
        assert not is_stripped(VolumeScan(voxels, raw().affine))


def test_slices_get_the_same_grey_levels_from_a_sequence_with_less_contrast(prepared):
    flatter = replace(prepared, voxels=(80 + prepared.voxels // 2) * (prepared.voxels > 0))
    change = axial_slices(flatter).astype(int) - axial_slices(prepared)
    assert np.abs(change[template_slices() > 0]).mean() < 2


def test_only_slices_that_one_mask_cut_have_a_common_outline(prepared):
    outline = ndimage.binary_erosion(template_slices() > 0, np.ones((1, 5, 5)))
    cut = axial_slices(prepared, outline)
    assert np.array_equal(common_outline(np.stack([cut] * 6)), outline)
    assert common_outline(np.stack([np.roll(cut, shift, 2) for shift in range(6)])) is None
    assert common_outline(np.zeros((6, *frame.SHAPE), np.uint8)) is None


@settings(max_examples=30)
@given(st.tuples(*[st.floats(-180, 180)] * 3), st.tuples(*[st.floats(0.4, 1.2)] * 3))
def test_resampling_puts_each_value_in_its_place(degrees, steps):
    ramp = np.tensordot([1, -2, 3], np.indices((40, 44, 48)), 1).astype(np.float32)
    affine = scaling(1, 21) @ turning(degrees) @ scaling(steps) @ scaling(1, -5)
    expected = ndimage.affine_transform(ramp, affine, output_shape=(9, 10, 11), order=1)
    result = Volume(ramp, np.eye(4)).resample(affine, (9, 10, 11))
    assert result.voxels == pytest.approx(expected, abs=0.15)


@settings(max_examples=5)
@given(st.tuples(*[st.floats(-0.3, 0.3)] * 4))
def test_the_bias_field_is_removed(weights):
    voxels = raw(stripped=True).voxels
    x, y, z = np.ogrid[*(slice(-1, 1, side * 1j) for side in voxels.shape)]
    field = np.exp(sum(map(np.multiply, weights, (x, y, z**2, x * y))), dtype=np.float32)
    plain, shaded = (correct_bias(one, voxels > 0) for one in (voxels, voxels * field))
    assert np.abs(shaded - plain).max() < 0.02


def test_what_bundles_and_the_cache_import_does_not_bring_torch():
    modules = ", ".join(f"ad_ray.preprocessing.t1.{name}" for name in ("chain", "frame"))
    code = f"import sys, {modules}; assert not {{'torch', 'nibabel'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
