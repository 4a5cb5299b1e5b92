"""A source's axial slices at full size, for reports and for the input check."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ad_ray.data.inventory import load_scan
from ad_ray.data.source import Source
from ad_ray.errors import BadImageError, UserError
from ad_ray.preprocessing.cache import Cache, Shard
from ad_ray.preprocessing.slicing import apply_views, may_have_face
from ad_ray.preprocessing.steps import FULL_SIZE
from ad_ray.recipes.schema import AXIAL

_SAMPLED_SLICES = 16


@dataclass(frozen=True)
class SliceReader:
    """Reads rows of the table of images. Volumes that the chain prepared come from the cache."""

    source: Source
    cache: Cache
    _has_face: dict[str, bool] = field(default_factory=dict, init=False, repr=False)

    def read(self, rows: pd.DataFrame) -> list[np.ndarray]:
        """Return each row's slice."""
        slices = {path: self._slices_of(path) for path in set(rows["path"])}
        return [slices[p][max(0, n)] for p, n in zip(rows["path"], rows["slice"], strict=True)]

    def sample(self, images: pd.DataFrame) -> list[np.ndarray]:
        """Read a few of these images. Each may cost the decoding of a volume."""
        return self.read(images.sample(min(len(images), _SAMPLED_SLICES), random_state=0))

    def may_show(self, path: str) -> bool:
        """Tell whether a report may show this scan: not if it is cut from a whole head."""
        if self.cache.chain or self.source.scans[path].slices == 1:
            return True
        if path not in self._has_face:
            self._slices_of(path)
        return not self._has_face[path]

    def _slices_of(self, path: str) -> list[np.ndarray]:
        root, stored = self.source.root, self.source.scans[path]
        if self.cache.chain and stored.slices > 1:
            shard = Shard(root, (stored,), self.cache.chain)
            return list(self.cache.tensor([shard], FULL_SIZE, shard.digests))
        try:
            scan = load_scan(root, stored)
            self._has_face[path] = may_have_face(scan)
            return apply_views(scan, [AXIAL])[AXIAL]
        except BadImageError as error:
            raise UserError(f"{root / path}: {error}.") from error
