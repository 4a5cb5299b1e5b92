"""Who a model was trained on, kept as hashes that can only recognise them again.

A slice's hash is the side of each of some fixed planes that its signature lies on, so similar
slices differ in few bits: a neighbouring slice, or one that was resized, is recognised too.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ad_ray.data.identity.similarity import Basis, Likeness, best_of_other_groups, probe_rows
from ad_ray.data.layouts import subject_key
from ad_ray.errors import UserError

_BITS = 512
_LEAST_LIMIT, _MOST_LIMIT = 0.72, 0.95
_ROWS_AT_ONCE = 4096


def _hash_slices(vectors: np.ndarray) -> np.ndarray:
    # Not NumPy's generator, whose numbers may change between releases.
    stream = hashlib.shake_256(b"ad-ray").digest(vectors.shape[1] * _BITS // 8)
    planes = np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(-1, _BITS) - np.float32(0.5)
    return np.packbits(vectors @ planes > 0, axis=1)


def _hash_names(names: Iterable[str], basis: Basis) -> np.ndarray:
    salt = hashlib.sha256(basis.mean.tobytes()).digest()
    keys = (hashlib.blake2b(subject_key(n).encode(), digest_size=8, key=salt) for n in names)
    return np.frombuffer(b"".join(key.digest() for key in keys), "<i8")


def _framings(thumbnails: np.ndarray, basis: Basis) -> Iterator[np.ndarray]:
    """As given and mirrored; and each moved so that its mean slice lies on the training set's.

    A shift of two pixels would otherwise hide a subject.
    """
    shape = thumbnails.shape[1:]
    trained = np.zeros(len(basis.varies), np.float32)
    trained[basis.varies] = basis.mean
    nothing_shared = Basis(np.ones_like(basis.varies), 0 * trained, trained[None][:0])
    for framing in (thumbnails, thumbnails[:, :, ::-1]):
        yield framing
        mean = nothing_shared.individual(framing[probe_rows(len(framing))]).mean(axis=0)
        try:
            warp = cv2.findTransformECC(
                trained.reshape(shape), mean.reshape(shape), np.eye(2, 3, dtype=np.float32)
            )[1]
        except cv2.error:  # The two have nothing in common.
            continue
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        yield np.stack([cv2.warpAffine(one, warp, shape[::-1], flags=flags) for one in framing])


@dataclass(frozen=True)
class TrainingFingerprints:
    """Hashes of the training subjects' slices and names, stored as roster.safetensors."""

    basis: Basis
    slices: np.ndarray
    names: np.ndarray
    limit: np.ndarray  # The similarity above which two slices are one subject's.

    @classmethod
    def fit(
        cls, likeness: Likeness, subject: np.ndarray, used: np.ndarray, names: Iterable[str]
    ) -> "TrainingFingerprints":
        """Hash the slices that were trained on, and these subjects' names.

        `subject` (numbers) and `used` (booleans) have a value for each thumbnail in `likeness`.
        """
        basis, vectors = likeness.signatures.basis, likeness.signatures.individual
        strangers = np.quantile(best_of_other_groups(vectors, subject[likeness.first]), 0.99)
        limit = np.clip([(1 + strangers) / 2], _LEAST_LIMIT, _MOST_LIMIT)
        slices = _hash_slices(vectors)[np.unique(likeness.distinct[used])]
        return cls(basis, slices, np.sort(_hash_names(names, basis)), limit)

    def knows_names(self, names: Iterable[str]) -> np.ndarray:
        """Tell, for each name, whether it is a training subject's."""
        return np.isin(_hash_names(names, self.basis), self.names)

    def knows_slices(self, thumbnails: np.ndarray) -> np.ndarray:
        """Tell, for each of a cohort's thumbnails, whether it shows a training subject.

        The cohort as a whole may be mirrored, or framed a little differently.
        """
        return np.any(
            [self._knows(framing) for framing in _framings(thumbnails, self.basis)], axis=0
        )

    def _knows(self, thumbnails: np.ndarray) -> np.ndarray:
        import faiss

        blocks = np.split(thumbnails, range(_ROWS_AT_ONCE, len(thumbnails), _ROWS_AT_ONCE))
        hashes = np.concatenate([_hash_slices(self.basis.individual(block)) for block in blocks])
        differing = faiss.knn_hamming(hashes, self.slices, 1)[0][:, 0]
        return np.cos(np.pi * differing / _BITS) > self.limit

    def to_bytes(self) -> bytes:
        arrays = {**vars(self), **self.basis._asdict()}
        return save({k: np.ascontiguousarray(a) for k, a in arrays.items() if k != "basis"})

    @classmethod
    def from_bytes(cls, content: bytes) -> "TrainingFingerprints":
        try:
            arrays = load(content)
            return cls(Basis(*(arrays.pop(name) for name in Basis._fields)), **arrays)
        except (SafetensorError, KeyError, TypeError) as error:
            raise UserError("The model's roster is damaged.") from error
