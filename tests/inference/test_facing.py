"""A picture with the front at the top is flipped only where that is what makes it acceptable."""

import numpy as np

from ad_ray.data.phantoms import phantom_head
from ad_ray.data.scans import PictureScan
from ad_ray.inference.facing import facing_as_trained
from ad_ray.inference.input_check import InputCheck
from ad_ray.preprocessing.steps import THUMBNAIL, preprocess


def test_only_a_slice_that_flipping_makes_acceptable_is_flipped():
    rng = np.random.default_rng(0)
    heads = np.concatenate([phantom_head("NonDemented", 4, rng) for _ in range(21)])
    heads = np.pad(heads, [(0, 0), (0, 16), (0, 0)])  # A phantom alone is nearly symmetric.
    thumbnails = np.stack([preprocess(one, THUMBNAIL) for one in heads[4:]])
    check = InputCheck.fit(thumbnails, np.arange(len(thumbnails)) // 4)

    def facing(pixels):
        return facing_as_trained(check, PictureScan(np.ascontiguousarray(pixels))).pixels

    np.testing.assert_array_equal(facing(heads[1]), heads[1])
    np.testing.assert_array_equal(facing(heads[1, ::-1]), heads[1])
    negative = 255 - heads[1, ::-1]
    np.testing.assert_array_equal(facing(negative), negative)
