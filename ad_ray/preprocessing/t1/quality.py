"""Quality control: measure a prepared scan, and say why it cannot be used."""

import numpy as np

from ad_ray.preprocessing.t1.template import AFFINE, load_template


def measure(
    voxels: np.ndarray,
    brain: np.ndarray,
    to_indices: np.ndarray,
    shape: tuple[int, ...],
    from_template: np.ndarray,
) -> dict[str, float]:
    """Return the columns of quality.csv."""
    template = load_template()
    every = np.s_[::2, ::2, ::2]
    inside, own = template.brain[every], brain[every]
    matrix = to_indices @ from_template @ AFFINE
    indices = matrix[:3, :3] @ (2 * np.array(np.nonzero(inside))) + matrix[:3, 3:]
    seen = ((indices >= -0.5) & (indices <= np.c_[list(shape)] - 0.5)).all(0)
    scales = np.linalg.svd(from_template[:3, :3], compute_uv=False)
    with np.errstate(all="ignore"):
        correlation = np.corrcoef((voxels[every] * own)[inside], template.voxels[every][inside])
    measures = {
        "template_correlation": np.nan_to_num(correlation[0, 1]),
        "template_overlap": 2 * (inside & own).sum() / (inside.sum() + own.sum()),
        "brain_ml": brain.sum() * scales.prod() / 1000,
        "cut_off_share": 1 - seen.mean(),
        "stretch": scales[0] / scales[2],
    }
    return {name: round(float(value), 4) for name, value in measures.items()}


def judge(measures: dict[str, float]) -> tuple[float, str]:
    """Return a score, of which lower is worse, and the reason for a refusal or ""."""
    score = measures["template_correlation"]
    if measures["cut_off_share"] > 0.03 and score > 0.3:
        return score - 1, "the scan cuts off part of the brain"
    if score < 0.33:
        return score - 1, "it does not look like a T1 scan of a brain"
    return score, ""
