"""Preprocessed shards on disk, keyed by the files' content and the settings."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ad_ray.data.decode import decode, read_scan
from ad_ray.data.manifest import Source
from ad_ray.data.preprocess import PIXELS_VERSION, preprocess
from ad_ray.errors import BadImageError
from ad_ray.recipes.schema import Preprocessing
from ad_ray.storage import Location, for_each, write_bytes

_FILES_A_SHARD = 256
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Shard:
    digests: tuple[str, ...]
    files: tuple[Location, ...]


@dataclass(frozen=True)
class ShardResult:
    pixels: list[bytes]  # One entry for each of the settings.
    problems: list[str]


def make_shards(source: Source) -> list[Shard]:
    """A file's content picks its shard, so adding or renaming one leaves the others cached."""
    unique = source.images.drop_duplicates("digest")
    count = 2 ** (len(unique) // (2 * _FILES_A_SHARD)).bit_length()
    members: dict[int, dict[str, Location]] = defaultdict(dict)
    for digest, path in zip(unique["digest"], unique["path"], strict=True):
        members[int(digest[:8], 16) % count][digest] = source.root / path
    return [Shard(tuple(files), tuple(files.values())) for files in members.values()]


def preprocess_shard(shard: Shard, settings: Sequence[Preprocessing]) -> ShardResult:
    """Decodes each file once, however many settings want it."""
    digests = dict(zip(shard.files, shard.digests, strict=True))

    def prepare(file: Location) -> list[bytes] | str:
        try:
            content = read_scan(file)
            if hashlib.sha256(content).hexdigest() != digests[file]:
                raise BadImageError("the file changed while it was being read")
            image = decode(content)
        except BadImageError as error:
            return f"{file}: {error}"
        return [preprocess(image, setting).tobytes() for setting in settings]

    results = for_each(shard.files, prepare)
    problems = [result for result in results if isinstance(result, str)]
    images = [result for result in results if isinstance(result, list)]
    return ShardResult([b"".join(one[n] for one in images) for n in range(len(settings))], problems)


@dataclass(frozen=True)
class Cache:
    folder: Location

    def _path(self, shard: Shard, settings: Preprocessing) -> Location:
        key = f"{PIXELS_VERSION} {settings.model_dump_json()} {' '.join(shard.digests)}"
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()}.shard"

    def _read(self, shard: Shard, settings: Preprocessing) -> bytes:
        return self._path(shard, settings).read_bytes()

    def has(self, shard: Shard, settings: Preprocessing) -> bool:
        """A damaged entry counts as missing, and so is made again."""
        if not self._path(shard, settings).is_file():
            return False
        entry = self._read(shard, settings)
        return hashlib.sha256(entry[_CHECKSUM_BYTES:]).digest() == entry[:_CHECKSUM_BYTES]

    def put(self, shard: Shard, settings: Preprocessing, pixels: bytes) -> None:
        write_bytes(self._path(shard, settings), hashlib.sha256(pixels).digest() + pixels)

    def tensor(
        self, shards: Sequence[Shard], settings: Preprocessing, digests: Iterable[str]
    ) -> np.ndarray:
        """The images with these digests, in this order, as one uint8 array."""
        rows_of = defaultdict(list)
        for row, digest in enumerate(digests):
            rows_of[digest].append(row)
        shape = settings.height, settings.width
        tensor = np.empty((sum(map(len, rows_of.values())), *shape), np.uint8)
        for shard in shards:
            pixels = np.frombuffer(self._read(shard, settings), np.uint8, offset=_CHECKSUM_BYTES)
            for digest, image in zip(shard.digests, pixels.reshape(-1, *shape), strict=True):
                tensor[rows_of.get(digest, [])] = image
        return tensor
