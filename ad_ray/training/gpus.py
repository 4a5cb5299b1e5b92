"""Whether this PyTorch can run on the GPUs that it sees."""

import re
from collections.abc import Callable

import torch

from ad_ray.errors import UserError


def is_usable(was_asked_for: bool, say: Callable[[str], None]) -> bool:
    """Tell whether the GPUs can be used. If not, say why, or raise if the user asked for them."""
    if not (problem := missing_kernels()):
        return True
    if was_asked_for:
        raise UserError(problem)
    say(f"{problem} Going on with the CPU.")
    return False


def missing_kernels() -> str:
    """Return a message if a GPU is too old for this build of PyTorch, and otherwise "".

    CUDA reports such a GPU as available, and then fails at the first computation.
    """
    built_for = [int(n) for n in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    for index in range(torch.cuda.device_count() if built_for else 0):
        major, minor = torch.cuda.get_device_capability(index)
        if 10 * major + minor < min(built_for):
            return (
                f"PyTorch {torch.__version__} has no kernels for the "
                f"{torch.cuda.get_device_name(index)}. To use it, install a build for CUDA 12.6, "
                f"as pytorch.org/get-started describes, that lists sm_{major}{minor}."
            )
    return ""
