"""The names of `prepare`'s files, whatever the scans are called."""

import unicodedata
from pathlib import PurePosixPath

from hypothesis import given
from hypothesis import strategies as st

from ad_ray.runs.preparation.names import files_named, is_safe, output_names

PIECES = ["a", "A", "é", "e\u0301", "..", ".", " ", ":", "_", "\\", "scan", "_mask", "ü" * 130]
PIECES += [".nii", ".gz", ".nii.gz", ".mgz", "/", "/", "/"]
PATHS = st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), unique=True)


@given(PATHS)
def test_no_file_escapes_or_takes_the_place_of_another_file_or_folder(paths):
    names = output_names(paths)
    assert all(map(is_safe, names.values()))
    files = [PurePosixPath(file) for path in paths for file in files_named(names[path])]
    for file in files:
        assert file.parts[0] in ("prepared", "masks")
        assert all(part[0] != "." and len(part.encode()) <= 255 for part in file.parts)
    on_disk = {PurePosixPath(unicodedata.normalize("NFD", str(file)).lower()) for file in files}
    assert len(on_disk) == len(files)
    assert not on_disk & {folder for file in on_disk for folder in file.parents}


def test_a_name_follows_the_path_and_does_not_depend_on_the_order():
    paths = ["CN/s1.mgz", "AD/s2.img.gz", "AD/s3/MPRAGE", ".", "s4.nii", "S4.nii.gz"]
    names = output_names(paths)
    assert [names[path] for path in paths[:4]] == ["CN/s1", "AD/s2", "AD/s3/MPRAGE", "scan"]
    assert names["s4.nii"].startswith("s4-") and names == output_names(paths[::-1])
