"""Can a model prepare this volume as its training data was prepared, and if not, what then?"""

from ad_ray.data.scans import Scan
from ad_ray.inference.bundle import Index
from ad_ray.inference.input_check import InputCheck
from ad_ray.preprocessing.slicing import is_own_preparation, is_whole_volume
from ad_ray.preprocessing.t1.chain import CHAIN_VERSION

_FIRST_WITH_A_CHAIN = 4
_NOT_PREPARED = "this model takes only volumes that were stripped and registered like its own, "
_TOO_OLD = (
    f"{_NOT_PREPARED}since an earlier release wrote it. If it was trained on the Kaggle slices, "
    "repeat its run's command: that trains nothing again, and writes a model that takes raw "
    "scans. Otherwise train a new model, on raw scans"
)
_OTHER_PREPARATION = (
    f"{_NOT_PREPARED}since ad-ray cannot repeat how those were made. Prepare the scan in the "
    "same way, or train a model on raw scans or on the Kaggle slices"
)


def objection_to_volume(index: Index, check: InputCheck | None, scan: Scan) -> str:
    """Say why a whole volume cannot be cut for this model, or else return "".

    Without a chain, the input check alone would let some heads through, to a wrong answer.
    """
    if not is_whole_volume(scan):
        return ""
    if chain := index.chain:
        if chain.version == CHAIN_VERSION:
            return ""
        repeat = "repeat its run's command" if chain.outline else "train it again"
        return (
            f"this model needs version {chain.version} of the preparation chain, and this release "
            f"has version {CHAIN_VERSION}. Install the release that trained it, or {repeat}"
        )
    if (check and check.expects_skull) or is_own_preparation(scan):
        return ""
    return _TOO_OLD if index.format_version < _FIRST_WITH_A_CHAIN else _OTHER_PREPARATION
