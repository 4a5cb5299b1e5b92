"""A synthetic head as a scanner exports it, and a model that takes raw heads."""

from functools import cache

import heads
from helpers import edited_bundle
from pydicom import uid
from volume_helpers import dicom_bytes, dicom_slices

from ad_ray.preprocessing.t1.chain import CHAIN_VERSION

PATIENT = "Doe^Jane"


def model_for_heads(demo, folder):
    """The demo's model, with the chain. Its input check knows only phantoms, so it is dropped."""

    def edit(index):
        index.update(chain={"version": CHAIN_VERSION}, input_check=None)

    return edited_bundle(demo[0] / "model", folder, edit)


def series(voxels, description, folder, patient=PATIENT):
    files = {}
    for number, one in enumerate(dicom_slices(voxels, patient)):
        one.update({"PatientName": patient, "SeriesDescription": f"{description} {patient}"})
        files[f"{patient}/{folder}/IM{number}"] = dicom_bytes(one)
    return files


@cache
def head():
    return heads.head(0)


@cache
def study():
    """By path: a T1 series of over 2 MiB, a FLAIR series, a report and a viewer's files."""
    report = dicom_slices(head().voxels[:, :, :1], PATIENT)[0]
    del report.PixelData, report.Rows, report.Columns
    report.SOPClassUID, report.Modality = uid.BasicTextSRStorage, "SR"
    return {
        **series(head().voxels, "MPRAGE", "DICOM/2"),
        **series(head().voxels[:, :, 40:60], "FLAIR", "DICOM/3"),
        f"{PATIENT}/DICOM/99/SR1": dicom_bytes(report),
        f"{PATIENT}/README.TXT": f"The images of {PATIENT}.".encode(),
        f"{PATIENT}/.DS_Store": b"\0",
    }


def t1_files():
    return [content for path, content in study().items() if "/2/" in path]
