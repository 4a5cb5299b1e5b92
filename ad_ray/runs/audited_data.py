"""The audited scans, and their preprocessed pixels as arrays."""

from collections.abc import Sequence

import numpy as np

from ad_ray.auditing.audit import Scope, audit_source
from ad_ray.auditing.pixels import decode_into_cache
from ad_ray.data.source import Source
from ad_ray.preprocessing.cache import Cache, make_shards
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.schema import Preprocessing


class AuditedData:
    """Creating one decodes the scans into the cache and audits them, as far as `scope` asks."""

    def __init__(self, source: Source, cache: Cache, scope: Scope, reporter: Reporter) -> None:
        self.audit = audit_source(source, cache, scope, reporter)
        self.listed = source  # With the scans that quality control then refused.
        self.source, self.chain = self.audit.source, cache.chain
        self._cache, self._reporter = cache, reporter
        self._tensors: dict[tuple[Preprocessing, tuple[str, ...]], np.ndarray] = {}

    def tensor(self, settings: Preprocessing, copies: Sequence[str] = ()) -> np.ndarray:
        """Return the usable images, in the order of `audit.usable`, as (rows, height, width).

        The same request gives the same array, which lets recipes share it on a worker.

        Args:
            copies: The digests of augmented copies, to follow the originals.
        """
        if (key := (settings, tuple(copies))) not in self._tensors:
            shards = make_shards(self.source, self.chain)
            if copies:
                decode_into_cache(self.source.of_copies, self._cache, [settings], self._reporter)
                shards += make_shards(self.source.of_copies, self.chain)
            digests = [*self.audit.usable["digest"], *copies]
            self._tensors[key] = self._cache.tensor(shards, settings, digests)
        return self._tensors[key]

    def release_tensors(self) -> None:
        """Free their memory. They are read from the cache again if they are needed."""
        self._tensors = {}
