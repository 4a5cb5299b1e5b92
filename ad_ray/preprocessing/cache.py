"""Network inputs on disk, in shards keyed by the files' content and the settings."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ad_ray.data import arrays
from ad_ray.data.inventory import StoredScan, load_scan
from ad_ray.data.source import Source
from ad_ray.errors import BadImageError
from ad_ray.preprocessing.chain_settings import ChainSettings
from ad_ray.preprocessing.slicing import ViewImages, apply_views
from ad_ray.preprocessing.steps import PIXELS_VERSION, network_inputs
from ad_ray.recipes.schema import Preprocessing
from ad_ray.storage import Location, for_each, write_bytes

_SLICES_A_SHARD = 256
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Shard:
    """Some scans that are preprocessed as one task, and cached as one file."""

    root: Location
    scans: tuple[StoredScan, ...]
    chain: ChainSettings | None = None  # If it is set, the shard is one volume that needs it.

    @cached_property
    def digests(self) -> list[str]:
        """The digest of each of the shard's images, in the order of its pixels."""
        return [digest for scan in self.scans for digest in scan.slice_digests]


@dataclass(frozen=True)
class ShardResult:
    """A shard's pixels, and why any of its scans could not be used."""

    pixels: list[bytes]  # One entry for each of the settings.
    problems: list[str]


def make_shards(source: Source, chain: ChainSettings | None = None) -> list[Shard]:
    """Divide a source's scans into shards.

    A scan's content picks its shard, so adding or renaming one leaves the others cached.
    """
    paths = source.images.drop_duplicates("digest")["path"].tolist()
    count = 2 ** (len(paths) // (2 * _SLICES_A_SHARD)).bit_length()
    members, to_prepare = defaultdict(list), []
    for scan in map(source.scans.__getitem__, dict.fromkeys(paths)):
        if chain and scan.slices > 1:
            to_prepare.append(Shard(source.root, (scan,), chain))
        else:
            members[int(scan.digest[:8], 16) % count].append(scan)
    return [Shard(source.root, tuple(scans)) for scans in members.values()] + to_prepare


def stacked_inputs(images: ViewImages, settings: Preprocessing) -> bytes:
    """Return one scan's network inputs, as the cache holds them."""
    return np.stack(network_inputs(images, settings)).tobytes()


def preprocess_shard(shard: Shard, settings: Sequence[Preprocessing]) -> ShardResult:
    """Make a shard's network inputs for each of the settings, decoding each scan only once."""
    scans = {shard.root / scan.path: scan for scan in shard.scans}
    views = [one.view for one in settings]

    def prepare(place: Location) -> list[bytes] | str:
        try:
            images = apply_views(load_scan(shard.root, scans[place]), views)
        except BadImageError as error:
            return f"{place}: {error}"
        return [stacked_inputs(images, one) for one in settings]

    results = for_each(list(scans), prepare)
    problems = [result for result in results if isinstance(result, str)]
    images = [result for result in results if isinstance(result, list)]
    return ShardResult([b"".join(one[n] for one in images) for n in range(len(settings))], problems)


@dataclass(frozen=True)
class Cache:
    """A folder of entries, each with its checksum."""

    folder: Location
    chain: ChainSettings | None = None  # What the command's volumes go through.

    def _path(self, key: str) -> Location:
        name = hashlib.sha256(f"{PIXELS_VERSION} {key}".encode()).hexdigest()
        return self.folder / f"{name}.shard"

    def _get(self, key: str) -> memoryview | None:
        """A damaged entry counts as missing, and so is made again."""
        if not self._path(key).is_file():
            return None
        entry = memoryview(self._path(key).read_bytes())
        checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        return content if hashlib.sha256(content).digest() == checksum else None

    def _put(self, key: str, content: bytes) -> None:
        write_bytes(self._path(key), hashlib.sha256(content).digest() + content)

    def has(self, shard: Shard, settings: Preprocessing) -> bool:
        """Tell whether a shard is cached for these settings, and undamaged."""
        return self._get(_key(shard, settings)) is not None

    def put(self, shard: Shard, settings: Preprocessing, pixels: bytes) -> None:
        """Store a shard's pixels."""
        self._put(_key(shard, settings), pixels)

    def numbers(self, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the integers cached under `key`, computing and storing them if need be."""
        if (content := self._get(key)) is not None:
            return np.frombuffer(content, "<i8")
        self._put(key, (values := compute()).astype("<i8").tobytes())
        return values

    def tensor(
        self, shards: Sequence[Shard], settings: Preprocessing, digests: Iterable[str]
    ) -> np.ndarray:
        """Gather the images with these digests, in order, as uint8 (images, height, width)."""
        rows_of = defaultdict(list)
        for row, digest in enumerate(digests):
            rows_of[digest].append(row)
        shape = settings.height, settings.width
        tensor = arrays.empty((sum(map(len, rows_of.values())), *shape), np.uint8)
        for shard in shards:
            entry = self._path(_key(shard, settings)).read_bytes()
            pixels = np.frombuffer(entry, np.uint8, offset=_CHECKSUM_BYTES)
            for digest, image in zip(shard.digests, pixels.reshape(-1, *shape), strict=True):
                tensor[rows_of.get(digest, [])] = image
        return tensor


def _key(shard: Shard, settings: Preprocessing) -> str:
    chain = [shard.chain.key] if shard.chain else []
    return " ".join([settings.model_dump_json(), *chain, *shard.digests])
