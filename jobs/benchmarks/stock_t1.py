"""The baselines of one_scan.py, which runs this file in their own environment.

For each scan it writes, into OUT: the mask, the scan on the template's grid, the 4×4 from the
template's millimetres to the scan's, and the seconds of each step.

python stock_t1.py {stock,ants} TEMPLATE OUT SCAN...
"""

import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

FLIP = np.diag([-1.0, -1, 1, 1])  # ITK's x and y run the other way from NIfTI's.
N4_VOXEL_MM = 4  # N4's authors advise shrinking a 1 mm scan fourfold.


def stock(template_file: str, out: Path, scans: list[str]) -> None:
    """deepbet as it comes, and then SimpleITK's N4 and affine registration."""
    nibabel = importlib.import_module("nibabel")  # ANTs' environment has none.
    sitk = importlib.import_module("SimpleITK")
    extractor = importlib.import_module("deepbet.bet").BrainExtraction(no_gpu=True)
    template = sitk.ReadImage(template_file, sitk.sitkFloat32)
    extractor.run(scans[0])  # TorchScript optimises during its first call.
    for number, file in enumerate(scans):
        image = nibabel.load(file)
        image.get_fdata(dtype=np.float32)
        head = sitk.ReadImage(file, sitk.sitkFloat32)
        times = [time.perf_counter()]
        mask = sitk.GetImageFromArray(np.asarray(extractor.run(image)[1].dataobj, np.uint8).T)
        mask.CopyInformation(head)
        times.append(time.perf_counter())
        corrected = n4(sitk, head, mask)
        times.append(time.perf_counter())
        brain = sitk.Mask(corrected, mask)
        transform = register(sitk, template, brain)
        registered = sitk.Resample(corrected, template, transform)
        times.append(time.perf_counter())
        for name, result in (("mask", mask), ("head", corrected), ("brain", brain)):
            sitk.WriteImage(result, out / f"{number}-{name}.nii")
        sitk.WriteImage(registered, out / f"{number}-stock.nii")
        save(out / f"{number}-stock.json", transform.TransformPoint, np.diff(times).tolist())


def n4(sitk: Any, head: Any, mask: Any) -> Any:
    shrink = [max(1, round(N4_VOXEL_MM / step)) for step in head.GetSpacing()]
    corrector = sitk.N4BiasFieldCorrectionImageFilter()
    corrector.Execute(sitk.Shrink(head, shrink), sitk.Shrink(mask, shrink))
    return sitk.Divide(head, sitk.Exp(corrector.GetLogBiasFieldAsImage(head)))


def register(sitk: Any, template: Any, brain: Any) -> Any:
    """Coarse to fine, on a sample of the voxels, and no finer than 2 mm, as our own does."""
    moments = sitk.CenteredTransformInitializerFilter.MOMENTS
    start = sitk.CenteredTransformInitializer(template, brain, sitk.AffineTransform(3), moments)
    method = sitk.ImageRegistrationMethod()
    method.SetInitialTransform(start)
    method.SetMetricAsCorrelation()
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentagePerLevel([0.1, 0.03], seed=1)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.01, 200, gradientMagnitudeTolerance=1e-8)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2])
    method.SetSmoothingSigmasPerLevel([3, 1.5])
    return method.Execute(template, brain)


def ants_affine(template_file: str, out: Path, scans: list[str]) -> None:
    """ANTs' default affine registration alone, of the brains that `stock` prepared."""
    ants = importlib.import_module("ants")
    template = ants.image_read(template_file)
    for number in range(len(scans)):
        brain, head = (ants.image_read(f"{out}/{number}-{name}.nii") for name in ("brain", "head"))
        start = time.perf_counter()
        result = ants.registration(template, brain, "Affine", outprefix=f"{out}/{number}-")
        seconds = time.perf_counter() - start
        registered = ants.apply_transforms(template, head, result["fwdtransforms"])
        ants.image_write(registered, f"{out}/{number}-ants.nii")
        transform = ants.read_transform(result["fwdtransforms"][0])
        save(out / f"{number}-ants.json", transform.apply_to_point, [seconds])


def save(file: Path, move: Any, seconds: list[float]) -> None:
    origin, *ends = np.array([move(point) for point in np.eye(4, 3, -1).tolist()])
    matrix = np.vstack([np.column_stack([*(ends - origin), origin]), [0, 0, 0, 1]])
    file.write_text(json.dumps({"matrix": (FLIP @ matrix @ FLIP).tolist(), "seconds": seconds}))


if __name__ == "__main__":
    tool, template_file, out, *scans = sys.argv[1:]
    {"stock": stock, "ants": ants_affine}[tool](template_file, Path(out), scans)
