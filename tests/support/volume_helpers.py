"""A phantom head, and the same voxels in each volume format."""

import hashlib
import io
from gzip import compress

import nibabel
import numpy as np
from nibabel import orientations
from pydicom import Dataset, FileMetaDataset, uid

from ad_ray.data.phantoms import phantom_head

VOXEL_MM = (2, 2, 2)
# The directions in which frames, rows and columns advance.
_DICOM_AXES = {"axial": "SPL", "sagittal": "LIP", "coronal": "AIL"}


def phantom_volume(label, rng):
    """88×104×80 voxels in RAS order. The slicing rule cuts it where the ventricles are."""
    stack = phantom_head(label, 24, rng)
    levels = np.arange(80)
    stack = np.pad(stack, [(26, 30), (0, 0), (0, 0)], "reflect")
    # Rounded off above and below, by shrinking each slice about its centre.
    size = np.sqrt(1 - (np.abs(levels - 38) / 36).clip(0, 0.999) ** 4)[:, None, None]
    rows, columns = (
        np.rint((np.arange(side).reshape(shape) - side / 2) / size + side / 2).clip(0, side - 1)
        for side, shape in ((104, (-1, 1)), (88, (-1,)))
    )
    head = stack[levels[:, None, None], rows.astype(int), columns.astype(int)]
    head[np.abs(levels - 38) >= 36] = 0
    return np.ascontiguousarray(head[:, :, ::-1].T)


def reoriented(volume, axes, voxel_mm=VOXEL_MM):
    """The voxels of an RAS volume stored along other axes, and their affine."""
    order = orientations.ornt_transform(*map(orientations.axcodes2ornt, ("RAS", axes)))
    affine = np.diag([*voxel_mm, 1.0]) @ orientations.inv_ornt_aff(order, volume.shape)
    return orientations.apply_orientation(volume, order), affine


def nifti_bytes(volume, axes="RAS", gzip=True, voxel_mm=VOXEL_MM):
    content = nibabel.Nifti1Image(*reoriented(volume, axes, voxel_mm)).to_bytes()
    return compress(content, 1, mtime=0) if gzip else content


def pair_bytes(image):
    files = image.make_file_map({"header": io.BytesIO(), "image": io.BytesIO()})
    image.to_file_map(files)
    return files["header"].fileobj.getvalue(), files["image"].fileobj.getvalue()


def analyze_pair(volume):
    """The .hdr and .img as OASIS-1 has them: big-endian, 16 bits, a fourth axis of length 1."""
    voxels, affine = reoriented(volume, "LAS")
    header = nibabel.AnalyzeHeader(endianness=">")
    header.set_data_dtype(np.int16)
    return pair_bytes(nibabel.AnalyzeImage(voxels[..., None].astype(np.int16), affine, header))


def dicom_slices(volume, patient="", plane="axial", voxel_mm=VOXEL_MM):
    """Data sets, for tests that change tags before `dicom_bytes`."""
    voxels, affine = reoriented(volume, _DICOM_AXES[plane], voxel_mm)
    to_lps = np.diag([-1, -1, 1, 1]) @ affine
    spacing = np.linalg.norm(to_lps[:3, :3], axis=0)
    directions = (to_lps[:3, :3] / spacing).T
    digest = hashlib.sha256(volume.tobytes()).hexdigest()
    series = uid.generate_uid(entropy_srcs=[digest, patient, plane])
    slices = []
    for level, pixels in enumerate(voxels):
        tags = Dataset()
        tags.file_meta = FileMetaDataset()
        tags.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        tags.SOPClassUID, tags.Modality = uid.MRImageStorage, "MR"
        tags.SOPInstanceUID = uid.generate_uid(entropy_srcs=[series, str(level)])
        tags.PatientID, tags.SeriesInstanceUID = patient, series
        tags.ImagePositionPatient = (to_lps @ [level, 0, 0, 1])[:3].round(6).tolist()
        tags.ImageOrientationPatient = [*directions[2], *directions[1]]
        tags.PixelSpacing = spacing[1:].round(6).tolist()
        tags.set_pixel_data(
            pixels.astype(np.uint16), "MONOCHROME2", 16, generate_instance_uid=False
        )
        slices.append(tags)
    return slices


def dicom_bytes(tags):
    buffer = io.BytesIO()
    tags.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def dicom_series(volume, patient="", plane="axial", voxel_mm=VOXEL_MM):
    return [dicom_bytes(tags) for tags in dicom_slices(volume, patient, plane, voxel_mm)]


def dicom_object(kind, **values):
    """A DICOM file of this SOP class that has no image, such as a report."""
    tags = Dataset()
    tags.file_meta = FileMetaDataset()
    tags.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    tags.update({"SOPClassUID": kind, "SOPInstanceUID": "1.2.3", **values})
    return dicom_bytes(tags)


def mgh_bytes(volume, axes="LIA", gzip=True):
    content = nibabel.MGHImage(*reoriented(volume, axes)).to_bytes()
    return compress(content, 1, mtime=0) if gzip else content
