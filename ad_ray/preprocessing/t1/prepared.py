"""A scan that has been through the chain, and the files that hold one."""

import gzip
import io
import json
import zipfile
from dataclasses import dataclass

import numpy as np

from ad_ray.preprocessing.t1.template import AFFINE

_QUICKEST = 1  # Of zlib's levels. The others save little on noisy voxels.


@dataclass(frozen=True)
class PreparedScan:
    """A head on the template's grid. If it has a `refusal`, it is fit only for a preview."""

    # uint8 on the template's 1 mm grid. It is not cut by the scan's own mask, but is zero outside
    # the template's region: so any common outline can be cut from it, and it has no face.
    voxels: np.ndarray
    brain: np.ndarray  # bool: the scan's own mask, on that grid.
    mask: np.ndarray  # bool: the same, on the scan's own grid.
    scan_affine: np.ndarray  # 4×4, from the indices of `mask` to the scan's millimetres.
    to_template: np.ndarray  # 4×4, from the scan's millimetres to the template's.
    measures: dict[str, float]  # The columns of quality.csv.
    score: float  # Lower is worse.
    refusal: str  # Why quality control refused it, or "".

    def to_bytes(self) -> bytes:
        """Return a compressed NumPy archive, which holds no pickles."""
        facts = {"measures": self.measures, "score": self.score, "refusal": self.refusal}
        arrays = {
            "voxels": self.voxels,
            "brain": np.packbits(self.brain),
            "mask": np.packbits(self.mask),
            "mask_shape": np.array(self.mask.shape),
            "scan_affine": self.scan_affine,
            "to_template": self.to_template,
            "facts": np.array(json.dumps(facts)),
        }
        content = io.BytesIO()
        with zipfile.ZipFile(
            content, "w", zipfile.ZIP_DEFLATED, compresslevel=_QUICKEST
        ) as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w") as file:
                    np.save(file, array, allow_pickle=False)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "PreparedScan":
        """Read what `to_bytes` returned."""
        with np.load(io.BytesIO(content), allow_pickle=False) as stored:
            voxels = stored["voxels"]
            return cls(
                voxels,
                _unpacked(stored["brain"], voxels.shape),
                _unpacked(stored["mask"], tuple(stored["mask_shape"])),
                stored["scan_affine"],
                stored["to_template"],
                **json.loads(stored["facts"].item()),
            )

    def nifti_files(self) -> tuple[bytes, bytes]:
        """Return the prepared scan and the mask on the scan's own grid, each as a .nii.gz."""
        return (
            _nifti(self.voxels, AFFINE, "mni"),
            _nifti(self.mask.astype(np.uint8), self.scan_affine, "scanner"),
        )


def _unpacked(bits: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.unpackbits(bits, count=int(np.prod(shape))).reshape(shape).view(bool)


def _nifti(voxels: np.ndarray, affine: np.ndarray, space: str) -> bytes:
    import nibabel

    image = nibabel.Nifti1Image(voxels, affine)
    image.set_sform(affine, space)
    image.set_qform(affine, space)
    image.header.set_xyzt_units("mm")
    return gzip.compress(image.to_bytes(), _QUICKEST, mtime=0)
