"""Several archives, and archives among scans, are read as if each were unpacked where it lies."""

import numpy as np
import pytest
from archive_helpers import packed, write
from helpers import encode
from volume_helpers import dicom_series, nifti_bytes

from ad_ray.data.containers.unpack import unpack
from ad_ray.data.source import read_source
from ad_ray.errors import UserError
from ad_ray.prediction.scans import find_scans


def voxels(seed):
    return np.random.default_rng(seed).integers(0, 255, (16, 16, 8), np.uint8)


def volume(seed):
    return nifti_bytes(voxels(seed))


@pytest.fixture
def read(tmp_path):
    def read(files, table=None):
        root = unpack(write(tmp_path / "data", files), tmp_path / "cache").root
        return read_source(root, table and tmp_path / "data" / table)

    return read


def labels(source):
    return dict(zip(source.images["path"], source.images["label"], strict=True))


def test_a_series_that_adni_cut_in_two_is_whole(read, tmp_path):
    folder = "ADNI/002_S_9001/MPRAGE/2006-04-18_08_20_30.0/I10"
    files = [(f"{folder}/{n}.dcm", file) for n, file in enumerate(dicom_series(voxels(0)))]
    parts = {f"study_dataset{n}.zip": packed(dict(files[n::2]), "zip") for n in (0, 1)}
    parts["study_metadata.zip"] = packed({"ADNI/a.xml": b"<a/>"}, "zip")
    source = read(parts | {"t.csv": b"Subject,Group\n002_S_9001,AD\n"}, "t.csv")
    assert (labels(source), source.left_out) == ({folder: "AD"}, [])
    assert len(source.scans[folder].files) == len(files)
    (scan,) = find_scans([tmp_path / "data"])
    assert sorted(scan.read()) == sorted(content for _, content in files)


def test_an_archives_name_stands_for_a_folder(read):
    source = read(
        {
            "AD.zip": packed({"OAS2_9001_MR1.nii": volume(1)}, "zip"),
            "CN.tar.gz": packed({"CN/OAS2_9002_MR1.nii": volume(2)}, "tar.gz"),
        }
    )
    assert labels(source) == {"AD/OAS2_9001_MR1.nii": "AD", "CN/OAS2_9002_MR1.nii": "CN"}


@pytest.mark.parametrize("suffix", ["zip", "tar.gz"])
def test_only_archives_of_new_volumes_are_opened_among_scans(read, suffix):
    loose = {"AD/p1.nii": volume(1), "CN/p2.nii": volume(2)}
    unopened = {
        f"backup.{suffix}": packed({"README": b"x", "old/1.nii": volume(1)}, suffix),
        f"figures.{suffix}": packed({"roc.png": encode(voxels(0)[..., 0])}, suffix),
        f"broken.{suffix}": b"PK",
    }
    source = read(loose | unopened | {f"CN/p3.{suffix}": packed({"a.nii": volume(3)}, suffix)})
    assert labels(source) == {"AD/p1.nii": "AD", "CN/p2.nii": "CN", "CN/p3/a.nii": "CN"}
    assert {one.name for one in source.left_out} == set(unopened)


def test_a_folder_beside_its_own_archive_is_read_in_place(read, tmp_path):
    loose = {"AD/p1.nii": volume(1), "CN/p2.nii": volume(2)}
    assert read(loose | {"archive.zip": packed(loose, "zip")}).root == tmp_path / "data"


def test_a_changed_file_is_seen_without_unpacking_again(read, tmp_path):
    files = {"AD/p1.nii": volume(1), "CN/p2.zip": packed({"a.nii": volume(2)}, "zip")}
    before = read(files).scans["AD/p1.nii"].digest
    assert read({"AD/p1.nii": volume(3)}).scans["AD/p1.nii"].digest != before
    assert len([f for f in (tmp_path / "cache").rglob("*.nii") if not f.is_symlink()]) == 1


def test_two_scans_of_one_name_are_refused(read):
    with pytest.raises(UserError, match=r"2.zip holds OAS2_9001.nii, and so does another"):
        read({f"{n}.zip": packed({"OAS2_9001.nii": volume(n)}, "zip") for n in (1, 2)})
