"""Whether this PyTorch can run on the GPUs that it sees."""

import re

import torch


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
