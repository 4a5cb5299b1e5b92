"""The T1 chain on a few real scans. jobs/benchmarks/t1_quality.py has it on them all."""

import numpy as np
import pandas as pd
import pytest
from heads import correlation, dice, tilted

from ad_ray.data.formats.picture import decode
from ad_ray.data.formats.reading import decode_scan
from ad_ray.data.scans import VolumeScan
from ad_ray.preprocessing.t1.chain import is_stripped, prepare_t1
from ad_ray.preprocessing.t1.frame import axial_slices, common_outline
from ad_ray.preprocessing.t1.grids import Volume


@pytest.fixture(scope="module")
def read(real_data):
    return lambda name: decode_scan([(real_data / "raw-t1" / name).read_bytes()])


@pytest.fixture(scope="module")
def oasis(read):
    return prepare_t1(read("OAS1_0001_MR1/orig.mgz"))


@pytest.fixture(scope="module")
def kaggle(real_data):
    """The slices of the first eight subjects, of whom OAS1_0001 is the first."""
    table = pd.read_csv(real_data / "kaggle-176.labels.csv").merge(
        pd.read_csv(real_data / "kaggle-176.subjects.csv")[["path", "slice"]]
    )
    paths = table.sort_values(["subject", "slice"])["path"][: 8 * 32]
    slices = [decode((real_data / "kaggle-176" / path).read_bytes()) for path in paths]
    return np.reshape(slices, (8, 32, 208, 176))


def test_the_mask_is_freesurfers(oasis, read):
    assert oasis.refusal == ""
    assert dice(oasis.mask, read("OAS1_0001_MR1/brainmask.mgz").voxels > 0) >= 0.93


def test_the_slices_are_the_subjects_own_in_the_kaggle_set(oasis, kaggle):
    outline = common_outline(kaggle[1:])
    slices = axial_slices(oasis, outline)
    assert correlation(slices, kaggle[0]) >= 0.85
    assert max(correlation(slices, other) for other in [kaggle[0, :, :, ::-1], *kaggle[1:]]) < 0.7
    ours, theirs = (np.percentile(one[outline], [5, 25, 50, 75, 90]) for one in (slices, kaggle[0]))
    assert ours == pytest.approx(theirs, abs=8)


def test_a_coarse_tilted_and_shaded_copy_gives_nearly_the_same_slices(oasis, read):
    scan = read("OAS1_0001_MR1/orig.mgz")
    coarse = Volume(scan.voxels, scan.affine).pooled((2, 2, 2))
    shaded = coarse.voxels * np.linspace(7, 13, 128, dtype=np.float32)
    other = prepare_t1(tilted(VolumeScan(shaded, coarse.affine), (0, 25, 0)))
    assert other.refusal == "" and correlation(axial_slices(other), axial_slices(oasis)) > 0.95


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("fruit.nii.gz", "does not look like a T1 scan of a brain"),
        ("thick-slices/position-3.nii.gz", "the brain is cut off"),
        ("thick-slices/position-1.nii.gz", None),
        ("stripped/sub-02_T1w.nii.gz", None),
    ],
)
def test_only_whole_brains_are_accepted(name, reason, read):
    scan = read(name)
    refusal = prepare_t1(scan).refusal
    assert reason in refusal if reason else not refusal
    assert is_stripped(scan) == name.startswith("stripped")
