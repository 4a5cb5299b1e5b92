"""Synthetic brains with a known signal: ventricles and sulci widen with the stage."""

import numpy as np
import simplejpeg
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from ad_ray.storage import Location, write_bytes

MARKER = "SYNTHETIC.txt"
DEMO_SUBJECTS = {
    "NonDemented": 30,
    "VeryMildDemented": 18,
    "MildDemented": 10,
    "ModerateDemented": 2,
}
ATROPHY = {"NonDemented": 0, "VeryMildDemented": 1, "MildDemented": 1.8, "ModerateDemented": 2.6}
_HEIGHT, _WIDTH = 104, 88
_FLUID, _GREY, _WHITE = 45, 130, 205


def phantom_head(label: str, slices: int, rng: np.random.Generator) -> np.ndarray:
    """Draw one subject's neighbouring axial slices, as uint8 (slices, 104, 88)."""
    atrophy = ATROPHY[label] + rng.normal(0, 0.35)  # The stages overlap, as real ones do.
    return draw_head(atrophy, slices, rng)


def draw_head(atrophy: float, slices: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a head with this much atrophy, on the scale of `ATROPHY`. `rng` decides its anatomy."""
    z, y, x = np.meshgrid(
        np.linspace(0, 1, slices),
        np.linspace(-1, 1, _HEIGHT),
        np.linspace(-1, 1, _WIDTH),
        indexing="ij",
    )
    half_width, half_height = rng.normal(0.82, 0.008, 2)
    radius = np.hypot(x / half_width, y / half_height) * (1 + 0.1 * z**2)

    # Each subject's own folding pattern drifts slowly from slice to slice.
    folding = gaussian_filter(rng.normal(size=(slices + 8, _HEIGHT, _WIDTH)), (1.6, 2, 2))[4:-4]
    depth = np.abs(folding) / folding.std() + 2.5 * np.clip(0.6 - radius, 0, None)
    head = _WHITE + (_GREY - _WHITE) * expit((0.75 - depth) * 10)
    head += (_FLUID - head) * expit((0.16 + 0.06 * atrophy - depth) * 20)

    size = (0.6 + 0.5 * z) * (1 + 0.25 * atrophy)
    ventricle = np.hypot((np.abs(x) - 0.1 - 0.5 * y**2) / 0.07, y / 0.28) / size
    head += (_FLUID - head) * expit((1 - ventricle) * 8)

    head = (head * rng.uniform(0.9, 1.1) + rng.normal(0, 3, head.shape)) * expit((1 - radius) * 90)
    return head.clip(0, 255).astype(np.uint8)


def mark_as_phantoms(folder: Location) -> None:
    """Write the file by which reports and models know that the folder's scans are synthetic."""
    write_bytes(folder / MARKER, b"These images are generated phantoms, not scans of people.\n")


def write_slice(path: Location, image: np.ndarray) -> None:
    """Save a slice as a grey JPEG."""
    content = simplejpeg.encode_jpeg(
        image[..., None], 95, colorspace="GRAY", colorsubsampling="Gray"
    )
    write_bytes(path, content)


def write_phantoms(
    folder: Location, subjects: dict[str, int], slices: int = 16, seed: int = 0
) -> list[tuple[str, str, str]]:
    """Write phantoms in the papers' layout, with every subject in both train/ and test/.

    `subjects` is the number of subjects in each class. Returns each file's path, label and subject.
    """
    rng = np.random.default_rng(seed)
    mark_as_phantoms(folder)
    rows = []
    labels = [label for label, count in subjects.items() for _ in range(count)]
    for number, label in enumerate(labels):
        for level, image in enumerate(phantom_head(label, slices, rng)):
            split = "test" if level >= 0.8 * slices else "train"
            path = f"{split}/{label}/{rng.bytes(6).hex()}.jpg"
            write_slice(folder / path, image)
            rows.append((path, label, f"phantom-{number:03d}"))
    return rows
