"""Nothing that a DICOM header says of a patient is printed, logged or written."""

import json
import logging
import re

import numpy as np
import pytest
from archive_helpers import write
from helpers import read_csv
from pydicom import uid
from volume_helpers import dicom_bytes, dicom_object, dicom_slices, phantom_volume

import ad_ray
from ad_ray.data.formats.reading import decode_scan, peek
from ad_ray.data.source import read_source
from ad_ray.data.tables.splits import read_splits
from ad_ray.errors import BadImageError
from ad_ray.runs.paths import RunPaths

PLANTED = re.compile(rb"(?i)MRN-77|Zebedee|19310228|20190417|8675309|Hollyhock")
HEADS = [phantom_volume("NonDemented", np.random.default_rng(n))[::3, ::3, ::3] for n in range(2)]


def details(number):
    return {
        "PatientID": f"MRN-77{number}",
        "PatientName": f"Zebedee^Number{number}",
        "PatientBirthDate": "19310228",
        "StudyDate": "20190417",
        "StudyInstanceUID": f"1.2.8675309.{number}",
        "InstitutionName": "Hollyhock",
    }


def series(folder, number, voxels, description="MPRAGE"):
    slices = dicom_slices(voxels)
    for tags in slices:
        tags.update(details(number))
        tags.SeriesDescription = f"{description} Zebedee"
        tags.SeriesInstanceUID = f"1.2.8675309.{number}.{len(description)}"
    return {f"{folder}/{level}.dcm": dicom_bytes(tags) for level, tags in enumerate(slices)}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    files = series("AD/a", 1, HEADS[0]) | series("CN/b", 2, HEADS[1])
    files |= series("AD/c", 1, HEADS[0][::-1], "FLAIR")
    files["AD/report"] = dicom_object(uid.BasicTextSRStorage, **details(1))
    return write(tmp_path_factory.mktemp("export"), files)


@pytest.mark.usefixtures("no_child")
def test_an_audit_holds_no_identifier(data, tmp_path, capfd):
    ad_ray.audit(data, tmp_path)
    assert len({row["subject"] for row in read_csv(tmp_path / "manifest.csv")}) == 2
    assert len(read_csv(tmp_path / "left-out.csv")) == 2
    printed = "".join(capfd.readouterr()) + repr(read_source(data, None))
    written = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(map(PLANTED.search, [printed.encode(), *written]))


def test_a_pseudonym_holds_across_cohorts_and_needs_more_than_the_id(data, tmp_path):
    def names(root):
        return {one: name for name, one in read_source(root, None).patient_ids.items()}

    files = series("CN/x", 1, HEADS[1][::-1]) | series("AD/y", 2, HEADS[0][::-1])
    files = {path: one.replace(b"Number2", b"Number3") for path, one in files.items()}
    here, there = names(data), names(write(tmp_path, files))
    assert here["MRN-771"] == there["MRN-771"] and here["MRN-772"] != there["MRN-772"]


def test_tables_still_match_by_patient_id(data, tmp_path):
    (table := tmp_path / "t.csv").write_text("subject,label,fold\nMRN-771,x,1\nmrn-772,y,2\n")
    labelled = read_source(data, table).images
    assert dict(zip(labelled["path"], labelled["label"], strict=True)) == {"AD/a": "x", "CN/b": "y"}
    source = RunPaths(data, tmp_path / "out").read_source(splits=read_splits(table))
    assert set(source.images["subject"]) == {"MRN-771", "MRN-772"}


def test_only_an_earlier_releases_run_keeps_its_names(data, tmp_path):
    def subjects(version, settings):
        record = {"format_version": version, "settings": settings}
        (tmp_path / "run.json").write_text(json.dumps(record))
        return set(RunPaths(data, tmp_path).read_source().images["subject"])

    (tmp_path / "manifest.csv").write_text("path,subject\nAD/a,MRN-771\nCN/b,MRN-772\n")
    assert subjects(1, {"seed": 0}) == {"MRN-771", "MRN-772"}
    assert subjects(1, None) == subjects(3, {"seed": 0}) == set(read_source(data, None).patient_ids)


@pytest.mark.parametrize("value", [rb"2.0\2.0 ", rb"1.2.840.10008.1.2.1"])
def test_a_damaged_header_is_not_quoted(value, caplog):
    content = next(iter(series("a", 1, HEADS[0]).values()))
    assert value in content
    content = content.replace(value, b"Zebedee".ljust(len(value), b"x"))
    with caplog.at_level(logging.DEBUG), pytest.raises(BadImageError) as caught:
        decode_scan([content])
    said = f"{caught.value} {caught.value.__cause__} {peek(content).note} {caplog.text}"
    assert not PLANTED.search(said.encode())
