"""Remake the T1 chain's weights and template from their makers' releases.

It also stores what deepbet's own networks make of the template, for a test of our copy of them.
Run it in an environment of its own, since deepbet needs `torch.jit.load`:

python3.12 -m venv ENV && ENV/bin/pip install deepbet==1.0.2 nilearn==0.14.1 torch==2.14.1
ENV/bin/python jobs/make_t1_assets.py
"""

import shutil
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch

ROOT = Path(__file__).parents[1]
ASSETS = ROOT / "ad_ray" / "preprocessing" / "t1" / "assets"
TEMPLATE = "nilearn/datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
NETWORKS = {"coarse": "data/models/bbox_model.pt", "fine": "data/models/model.pt"}


def main() -> None:
    shutil.copyfile(str(distribution("nilearn").locate_file(TEMPLATE)), ASSETS / "icbm152.nii.gz")
    image = nibabel.Nifti1Image.from_filename(ASSETS / "icbm152.nii.gz")
    template = image.get_fdata(dtype=np.float32)
    example = np.pad(template[:192:2, ::2, ::2] / 255, [(0, 0), (5, 6), (0, 1)])
    masks: dict[str, Any] = {}
    for name, file in NETWORKS.items():
        load = vars(torch.jit)["load"]  # The torch that checks this file's types has none.
        network = load(str(distribution("deepbet").locate_file(file))).eval()
        weights = {key: value.half().numpy() for key, value in network.state_dict().items()}
        np.savez(ASSETS / f"deepbet-{name}.npz", **weights)
        with torch.no_grad():
            masks[name] = network(torch.from_numpy(example)[None, None])[0, 1].numpy() > 0.5
    np.savez_compressed(ROOT / "tests" / "preprocessing" / "deepbet-masks.npz", **masks)


if __name__ == "__main__":
    main()
