"""Does setting a raw scan's contrast hide disease? Measured on the Kaggle set, which has patients.

A linear model of tissue maps is cross-validated on the slices as they are. Each held-out subject is
then scored after the chain's mapping: as it is, and first flattened to the IXI scans' contrast.

python jobs/benchmarks/t1_contrast.py DATA
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from ad_ray.data.formats.picture import decode
from ad_ray.models.tissue import TissueMaps
from ad_ray.preprocessing.t1.frame import common_outline, with_kaggle_levels

KAGGLE_LEVELS, IXI_LEVELS = [0, 29, 146, 213, 255], [0, 77, 177, 213, 240]


def features(slices: np.ndarray) -> np.ndarray:
    return TissueMaps()(torch.from_numpy(slices).float()[:, None] / 255).mean(0).numpy()


def main(data: Path) -> None:
    table = pd.read_csv(data / "kaggle-176.labels.csv")
    table = table.merge(pd.read_csv(data / "kaggle-176.subjects.csv")[["path", "slice"]])
    table = table.sort_values(["subject", "slice"])
    pictures = [decode((data / "kaggle-176" / path).read_bytes()) for path in table["path"]]
    stacks = np.reshape(pictures, (-1, 32, 208, 176))
    demented = (table["label"] != "NonDemented").to_numpy()[::32]
    outline = common_outline(stacks[:20])
    assert outline is not None
    flatten = np.interp(np.arange(256), KAGGLE_LEVELS, IXI_LEVELS).astype(np.float32)
    versions = {
        "as they are": lambda stack: stack,
        "mapped": lambda stack: with_kaggle_levels(stack, outline),
        "flattened": lambda stack: flatten[stack] * outline,
        "flattened and mapped": lambda stack: with_kaggle_levels(flatten[stack], outline),
    }
    inputs = np.array([[features(alter(one)) for one in stacks] for alter in versions.values()])
    risks = np.empty(inputs.shape[:2])
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(stacks, demented):
        centred = inputs - inputs[0, train].mean(axis=0)
        scaled = centred / np.linalg.norm(centred[0, train], axis=1).mean()
        model = LogisticRegression(C=3).fit(scaled[0, train], demented[train])
        risks[:, test] = [model.predict_proba(version[test])[:, 1] for version in scaled]
    for name, risk in zip(versions, risks, strict=True):
        print(
            f"{name}: AUC {roc_auc_score(demented, risk):.3f}; mean risk of patients "
            f"{risk[demented].mean():.3f}, of controls {risk[~demented].mean():.3f}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
