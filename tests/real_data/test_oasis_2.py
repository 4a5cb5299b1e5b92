"""OASIS-2's own table gives every scan the rating and age of its visit."""

import pandas as pd
import pytest

from ad_ray.data.source import read_source

STAGES = {0: "NonDemented", 0.5: "VeryMildDemented", 1: "MildDemented", 2: "ModerateDemented"}


@pytest.mark.parametrize("shuffled", [False, True])
def test_every_visit_has_its_own_rating_and_age(real_data, tmp_path, shuffled):
    file = real_data / "oasis-2/oasis_longitudinal_demographic.csv"
    table = pd.read_csv(file, sep=";", decimal=",")
    if shuffled:
        mixed = table.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=0)
        mixed.to_excel(file := tmp_path / "shuffled.xlsx", index=False)
    source = read_source(real_data / "oasis-2", file)

    table.index = "axial/" + table["MRI ID"] + "_axl.nii.gz"
    scans = source.images.set_index("path")
    table = table.loc[scans.index]
    assert (len(source.subjects), len(scans)) == (150, 368)
    assert [one.kind for one in source.left_out] == ["row"] * 5  # Visits that this copy lacks.
    assert (scans["subject"] + "_" + scans["visit"]).tolist() == table["MRI ID"].tolist()
    assert scans["label"].tolist() == table["CDR"].map(STAGES).tolist()
    assert scans["age"].tolist() == table["Age"].tolist()
    assert (
        (scans.groupby("subject")["label"].nunique() > 1).sum()
        == (table.groupby("Subject ID")["CDR"].nunique() > 1).sum()
        > 30
    )
