import pytest

from ad_ray.training.losses import LOSSES, register_loss
from ad_ray.training.losses.cross_entropy import CrossEntropy
from ad_ray.training.losses.focal import Focal


def test_a_name_cannot_be_registered_twice():
    with pytest.raises(
        ValueError, match=r"'focal' is registered twice in ad_ray\.training\.losses"
    ):
        register_loss("focal")(CrossEntropy)
    assert LOSSES["focal"] is Focal
